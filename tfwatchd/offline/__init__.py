"""Reports that need no daemon."""
