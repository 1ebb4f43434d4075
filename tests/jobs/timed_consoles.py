"""What real frameworks print while they train and evaluate, with the time of each write. To record it again:

    python -m tests.jobs.timed_consoles

It needs the live suite's packages.
"""

import json
import lzma
import os
import pty
import subprocess
import sys
import tempfile
import termios
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.rig import REPOSITORY

KEPT = Path(__file__).with_name("consoles")
STEPS = 300
# Steps that mostly wait keep their pace on a busy machine.
PACE = {"step_seconds": 0.4, "epoch_steps": 50}
# Each evaluates six times, for about a quarter of its time.
JOBS = {
    "hugging_face": ("hf_trainer", {"max_steps": STEPS, "eval_every": 50, "eval_seconds": 0.17}),
    "keras": ("keras_console", {"epochs": 6, "eval_seconds": 0.22}),
    "lightning_on_a_terminal": ("lightning_csv", {"epochs": 6, "eval_seconds": 0.22}),
    "lightning_with_tqdm": ("lightning_csv", {"epochs": 6, "eval_seconds": 0.22, "bar": "tqdm"}),
}


def load(name):
    """The seconds since the job's start, and what it wrote then."""
    return [
        (seconds, text.encode("latin-1")) for seconds, text in json.loads(lzma.decompress(_path(name).read_bytes()))
    ]


def _path(name):
    return KEPT / f"{name}.json.xz"


def _writes(fd):
    started = time.monotonic()
    try:
        while data := os.read(fd, 1 << 16):
            yield round(time.monotonic() - started, 2), data.decode("latin-1")
    except OSError:  # a terminal's end
        return


def record(name):
    trainer, plan = JOBS[name]
    ours, its = pty.openpty() if name.endswith("terminal") else os.pipe()
    if os.isatty(its):
        termios.tcsetwinsize(its, (40, 120))
    with tempfile.TemporaryDirectory(prefix="console-") as folder:
        Path(folder, "plan.json").write_text(json.dumps({"logdir": f"{folder}/out", **PACE, **plan}))
        command = [sys.executable, REPOSITORY / "tests/trainers" / f"{trainer}.py", f"{folder}/plan.json"]
        environment = {"PATH": os.environ["PATH"], "HOME": folder, "TERM": "xterm-256color", "LANG": "C.UTF-8"}
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=its, stderr=its, cwd=folder, env=environment):
            os.close(its)
            text = json.dumps(list(_writes(ours)))
    for place, shown in ((folder, "/job"), (os.path.realpath(sys.prefix), "/venv"), (sys.prefix, "/venv")):
        text = text.replace(place, shown)
    _path(name).write_bytes(lzma.compress(text.replace(str(REPOSITORY), "/tfwatchd").encode()))


if __name__ == "__main__":
    with ThreadPoolExecutor(len(JOBS)) as pool:
        list(pool.map(record, sys.argv[1:] or JOBS))
