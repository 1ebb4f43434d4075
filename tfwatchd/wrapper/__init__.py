"""`tfwatchd exec`: a small process that stands between a job and its shell, and a watcher beside it."""
