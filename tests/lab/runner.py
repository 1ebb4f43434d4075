"""Plays scenarios side by side, each in a process of its own."""

import json
import subprocess
import sys
import time

from tests.lab import guest, slurm
from tests.lab.stage import BUILD
from tests.support import nvml

# Frameworks take a core for a while when they are imported.
STAGGER_SECONDS = 8


def play(takes, cores):
    if cores:  # else the GPU is real
        (BUILD / "nvml").mkdir(parents=True, exist_ok=True)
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


def planned(takes):
    return [
        (each, folder.name, json.loads(truth.read_text()) if truth.exists() else None, folder / "frames.tfwatchd")
        for each, _, folder in takes
        for truth in [folder / "truth.json"]
    ]
