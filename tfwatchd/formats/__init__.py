"""One reader for each format in which jobs log their progress."""
