"""Plays one scenario with one seed, and leaves its frames, logs and truth in a folder: play NAME SEED FOLDER."""

import os
import sys
import tempfile
from pathlib import Path

from tests.lab import guest
from tests.lab.catalog import SCENARIOS
from tests.lab.stage import Stage
from tests.support.rig import REPOSITORY

name, seed, out = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
scenario = SCENARIOS[name]
if scenario.disks is not None and not os.path.ismount(guest.OUT):
    script = f"cd {REPOSITORY}; TMPDIR=/run {sys.executable} -B -m tests.lab.play {name} {seed} {guest.OUT}"
    status, output = guest.run(script, out, scenario.disks)
    sys.exit(status and output)
with tempfile.TemporaryDirectory(prefix="lab-", ignore_cleanup_errors=True) as folder:
    for kept in ("daemon.log", "run.log", "frames.tfwatchd", "truth.json"):
        Path(folder, kept).symlink_to(out / kept)
    Stage(scenario, seed, Path(folder)).play()
