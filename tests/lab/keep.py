"""Keeps the lab's recordings as replay tests, each beside the truth about it: keep NAME-SEED..."""

import functools
import gzip
import json
import os
import re
import sys
from pathlib import Path

from tests.lab.stage import BUILD
from tests.support.rig import REPOSITORY
from tfwatchd.core.frame import Frame
from tfwatchd.store import recordings

KEPT = Path(__file__).with_name("kept")
TRUTHS = KEPT / "truths.jsonl"
FACTS = ("scenario", "seed", "onset", "mended", "run", "also", "labels", "needs_stacks")


def frames_of(path):
    with path.open("rb") as file:
        return [each for each in recordings.read(file, path.name) if isinstance(each, Frame)]


def truths():
    return {"{scenario}-{seed}".format_map(each): each for each in map(json.loads, TRUTHS.read_text().splitlines())}


@functools.lru_cache(1)
def load(name):
    return frames_of(KEPT / f"{name}.tfwatchd")


if __name__ == "__main__":
    kept = truths()
    for name in sys.argv[1:]:
        truth = json.loads((BUILD / "lab" / name / "truth.json").read_text())
        kept[name] = {key: truth[key] for key in FACTS if key in truth}
        lines = gzip.decompress((BUILD / "lab" / name / "frames.tfwatchd").read_bytes())
        # These say only where it was played.
        lines = lines.replace(os.fsencode(REPOSITORY), b"/tfwatchd")
        lines = re.sub(rb'("cgroup":\{"path":"/)(?!job|slurm)[^"]*', rb"\1", lines)
        (KEPT / f"{name}.tfwatchd").write_bytes(gzip.compress(lines, mtime=0))
    lines = (json.dumps(each) + "\n" for name, each in sorted(kept.items()) if (KEPT / f"{name}.tfwatchd").exists())
    TRUTHS.write_text("".join(lines))
