"""What each job is doing, and for how long it may do that."""
