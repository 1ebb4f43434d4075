"""The Python stacks of a job's processes."""
