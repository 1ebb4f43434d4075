"""Tells you when a training job is stuck or starved, and why."""

__version__ = "0.2.0"
