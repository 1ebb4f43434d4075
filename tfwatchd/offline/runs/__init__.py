"""What `inspect` makes of whole event files."""
