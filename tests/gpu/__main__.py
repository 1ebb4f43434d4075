"""Tries tfwatchd on this host's GPU, and packs the recordings. It never changes or resets the GPU."""

import argparse
import contextlib
import io
import os
import shutil
import sys
import tarfile
from pathlib import Path

from tests.gpu import readings, scenarios
from tests.lab import runner, score
from tests.lab.stage import BUILD, SCENARIOS

# Each takes under nine minutes.
PARTS = {
    "readings": [],
    "healthy": ["hugging_face", "small_model", "rank_scores_on_the_cpu"],
    "input": ["loader_hangs", "heavy_decoding", "no_workers"],
    "device": ["kernel_spins", "second_job", "device_side_assert"],
    "memory": ["memory_leaks", "rank_hangs"],
}


class Both(io.StringIO):
    def write(self, text):
        sys.__stdout__.write(text), sys.__stdout__.flush()
        return super().write(text)


def play(names):
    takes = [(SCENARIOS[f"gpu_{name}"], 1, BUILD / "lab" / f"gpu_{name}-1") for name in names]
    for *_, folder in takes:
        shutil.rmtree(folder, ignore_errors=True)
    runner.play(takes, 0 if scenarios.IS_REAL else os.cpu_count() - 0.2)  # a real GPU serves one at a time
    return [folder for *_, folder in takes], not score.report(runner.planned(takes), verbose=True)


parser = argparse.ArgumentParser(prog="python -m tests.gpu", description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default all")
parts = parser.parse_args().parts or list(PARTS)
if unknown := set(parts) - PARTS.keys():
    parser.error(f"there is no part {min(unknown)}")
with contextlib.redirect_stdout(Both()) as said:
    print("On a real GPU." if scenarios.IS_REAL else "No GPU: the driver is a stand-in, and the jobs run on the CPU.")
    results = list(readings.main()) if "readings" in parts else []
    folders, passed = play([name for part in parts for name in PARTS[part]])
target = Path(os.environ.get("OUT", BUILD)) / f"gpu-{'-'.join(parts)}.tar.gz"
with tarfile.open(target, "w:gz") as archive:
    (summary := BUILD / "gpu-results.txt").write_text(said.getvalue())
    for path in (summary, *folders):
        archive.add(path, path.name)
print(f"For a bug report: {target}. It names this host, its users and its other GPU jobs.")
sys.exit(not (passed and all(results)))
