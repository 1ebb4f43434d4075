"""A job's console: progress bars and printed lines. Only numbers leave here, never text."""
