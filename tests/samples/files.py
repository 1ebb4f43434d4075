"""What the real frameworks write. make test reads a kept copy, and make test-live has them write it anew.

python -m tests.samples.files renews the kept copy. Some writers note their script's path, so mind where you run it.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
KEPT = HERE / "kept.tar.xz"
READ_BY_TESTS = ("*tfevents*", "*.wandb", "*.xplane.pb", "*.json", "*.csv", "tables/*.log", "*.seen", "*.tfprof")


def write(kind, folder, python=sys.executable):
    """`kind` is logs, sessions or profiles. A child keeps the frameworks out of the tests' memory."""
    folder.mkdir(exist_ok=True)
    command = [os.path.abspath(python), HERE / f"write_{kind}.py", folder]
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    done = subprocess.run(command, cwd=folder, env=offline, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    return folder


def unpack(folder):
    with tarfile.open(KEPT) as archive:
        archive.extractall(folder, filter="data")
    return folder


def _keep():
    with tempfile.TemporaryDirectory() as temporary, tarfile.open(KEPT, "w:xz") as archive:
        top = Path(temporary)
        for kind in ("logs", "sessions", "profiles"):
            write(kind, top / kind)
        for path in sorted(path for pattern in READ_BY_TESTS for path in top.rglob(pattern)):
            archive.add(path, path.relative_to(top))


if __name__ == "__main__":
    _keep()
