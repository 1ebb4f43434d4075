"""What is remembered of jobs and runs from one frame to the next."""
