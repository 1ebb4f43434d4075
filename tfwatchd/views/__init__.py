"""What people and Prometheus read, made from the last snapshot."""
