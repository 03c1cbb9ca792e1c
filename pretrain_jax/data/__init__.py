"""From users' files, through a prepared TFDS data set, to rows of a batch."""
