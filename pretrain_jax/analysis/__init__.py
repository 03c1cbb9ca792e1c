"""Pictures and tables of what models see."""
