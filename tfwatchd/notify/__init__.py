"""Getting alerts to their receivers."""
