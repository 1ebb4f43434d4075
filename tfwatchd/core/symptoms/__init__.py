"""One file for each way of telling that something is wrong."""
