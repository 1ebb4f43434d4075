"""Plays the scenarios that have no recording yet, and scores all recordings by today's rules."""

import argparse
import fnmatch
import json
import os
import subprocess
import sys
import time

from tests.lab import defaults, faults, guest, guest_faults, hard_cases, healthy, keep, score, shared_hosts, slurm  # noqa: F401
from tests.lab.stage import BUILD, SCENARIOS
from tests.support import nvml

# Frameworks take a core for a while when they are imported.
STAGGER_SECONDS = 8


def play(takes, cores):
    if not (BUILD / "nvml").exists():
        (BUILD / "nvml").mkdir(parents=True)
        nvml.build(BUILD / "nvml")
    if any(scenario.disks is not None for scenario, _, _ in takes):
        guest.prepare()
        slurm.prepare()
    waiting, running = sorted(takes, key=lambda take: (take[0].within_seconds < 600, -take[0].cores)), {}
    while waiting or running:
        load = sum(scenario.cores for scenario, _, _ in running.values())
        if take := next((each for each in waiting if not running or load + each[0].cores <= cores), None):
            waiting.remove(take)
            scenario, seed, folder = take
            folder.mkdir(parents=True, exist_ok=True)
            with (folder / "play.txt").open("w") as output:
                command = [sys.executable, "-m", "tests.lab.play", scenario.name, str(seed), folder]
                running[subprocess.Popen(command, stdout=output, stderr=output)] = take
        time.sleep(STAGGER_SECONDS if take else 1)
        for process in [each for each in running if each.poll() is not None]:
            folder = running.pop(process)[2]
            outcome = f"failed; see {folder}/play.txt" if process.returncode else "played"
            print(f"{folder.name} {outcome} ({len(waiting) + len(running)} to go)", file=sys.stderr, flush=True)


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
    play([take for take in takes if not (take[2] / "truth.json").exists()], options.cores)
planned = [
    (each, folder.name, json.loads(truth.read_text()) if truth.exists() else None, folder / "frames.tfwatchd")
    for each, _, folder in takes
    for truth in [folder / "truth.json"]
]
if options.kept:
    kept = keep.truths().items()
    planned = [
        (each, name, truth, keep.KEPT / f"{name}.tfwatchd")
        for each in chosen
        for name, truth in kept
        if truth["scenario"] == each.name
    ]
sys.exit(score.report(planned, options.verbose))
