"""What the daemon reads. A source reports facts, or why it has none, and judges nothing."""
