"""Trains until the file `end` appears, and then ends in the way that its argument names. `quick` does not wait."""

import os
import signal
import sys
import time
from pathlib import Path

TOTAL = 20_000
how = sys.argv[1]


def train(steps, loss):
    for step in steps:
        print(f"step {step}/{TOTAL} loss {loss}", flush=True)
        sum(range(100_000))
        time.sleep(0.05)


def save_and_go(*_):
    sys.exit(0)


if how == "saves_on_sigterm":
    signal.signal(signal.SIGTERM, save_and_go)
step = 1
while step < 10 or not (Path("end").exists() or "quick" in sys.argv):
    train([step], 1.84)
    step += 1
if how == "finishes":
    train(range(TOTAL - 9, TOTAL + 1), 0.25)
elif how == "diverges":
    train(range(TOTAL - 9, TOTAL + 1), "nan")
elif how == "stops_early":
    train(range(8981, 8991), 1.84)
    print("Early stopping")
elif how == "crashes":
    train(range(8981, 8991), 1.84)
    raise KeyError("a secret")
elif how == "is_killed":
    os.kill(os.getpid(), signal.SIGKILL)
else:
    train(range(step, TOTAL), 1.84)
