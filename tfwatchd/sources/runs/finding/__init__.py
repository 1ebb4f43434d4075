"""Finds logs through the processes that write them."""
