"""What `inspect` makes of whole logs."""
