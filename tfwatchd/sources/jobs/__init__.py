"""Which processes are one job, and what they do."""
