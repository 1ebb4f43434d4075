"""What outlives the daemon: its state, past incidents, the outbox and recordings."""
