"""One file a command, imported on use."""
