"""Where each job's time went."""
