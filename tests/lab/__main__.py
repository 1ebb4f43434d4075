"""Plays the scenarios that have no recording yet, and scores all recordings by today's rules."""

import argparse
import fnmatch
import os
import sys

from tests.lab import keep, runner, score
from tests.lab.catalog import SCENARIOS
from tests.lab.stage import BUILD

parser = argparse.ArgumentParser(prog="python -m tests.lab", description=__doc__)
parser.add_argument("patterns", nargs="*", default=["*"], metavar="SCENARIO", help="names or patterns; by default all")
parser.add_argument("--seeds", nargs="+", type=int, default=[1])
parser.add_argument("--cores", type=float, default=os.cpu_count() - 0.2, help="how many to keep busy")
parser.add_argument("--no-play", action="store_true", help="only score what is recorded")
parser.add_argument("--kept", action="store_true", help="score the replay tests' recordings instead")
parser.add_argument("--verbose", action="store_true", help="print every alert's evidence")
options = parser.parse_args()
chosen = [each for name, each in SCENARIOS.items() if any(fnmatch.fnmatch(name, each) for each in options.patterns)]
if not chosen:
    parser.error(f"no such scenario; there are: {', '.join(SCENARIOS)}")
takes = [(each, seed, BUILD / "lab" / f"{each.name}-{seed}") for each in chosen for seed in options.seeds]
if not (options.no_play or options.kept):
    runner.play([take for take in takes if not (take[2] / "truth.json").exists()], options.cores)
planned = runner.planned(takes)
if options.kept:
    kept = keep.truths().items()
    planned = [
        (each, name, truth, keep.KEPT / f"{name}.tfwatchd")
        for each in chosen
        for name, truth in kept
        if truth["scenario"] == each.name
    ]
sys.exit(score.report(planned, options.verbose))
