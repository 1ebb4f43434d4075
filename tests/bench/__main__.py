"""Runs benchmarks, and fails if one misses its goal: python -m tests.bench [NAME...]."""

import compileall
import importlib
import sys

USUAL = [
    "footprint",
    "consoles",
    "stacks",
    "slowdown",
    "logs",
    "old_runs",
    "limits",
    "views",
    "trace",
    "probes",
    "wrapper",
    "report",
]

# As pip does for the peers.
compileall.compile_dir("tfwatchd", quiet=1)
held = [each for name in sys.argv[1:] or USUAL for each in importlib.import_module(f"tests.bench.{name}").main()]
sys.exit(not all(held))
