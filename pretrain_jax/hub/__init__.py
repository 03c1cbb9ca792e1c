"""Opens workdirs and Hugging Face models alike, and exports to Hugging Face's format."""
