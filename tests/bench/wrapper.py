"""What exec adds to a job that prints 1,000 lines a second to a terminal."""

import random
import re
import statistics
import sys

from tests.bench import measure
from tests.bench.measure import verdict
from tests.bench.slowdown import interval
from tests.support.rig import TFWATCHD
from tests.support.terminal import Terminal

PAIRS = 8
# Each step takes a millisecond by the clock, so that the machine's own changes of speed do not count.
JOB = """
import time
for step in range(6000):
    began = time.perf_counter() if step == 2000 else step and began
    until = time.perf_counter() + 0.001
    while time.perf_counter() < until:
        pass
    print(f"step {step} loss 1.2345 lr 0.0003 tokens/s 123456")
print("took", time.perf_counter() - began)
"""


def seconds(rig, prefix):
    terminal = Terminal(rig, [*prefix, sys.executable, "-c", JOB])
    assert terminal.end() == 0
    return float(re.search(rb"took ([\d.]+)", terminal.shown)[1])


def main():
    order, added = random.Random(0), []
    with measure.rig() as rig:
        for _ in range(PAIRS):
            took = {bool(prefix): seconds(rig, prefix) for prefix in order.sample([[], [TFWATCHD, "exec", "--"]], 2)}
            added.append(took[True] / took[False] - 1)
    print(f"{PAIRS} pairs of 4,000 lines: exec adds {interval(added)}")
    yield verdict("added, in percent", 100 * statistics.fmean(added), 1)
