"""Finds progress files, follows them, and learns who writes them."""
