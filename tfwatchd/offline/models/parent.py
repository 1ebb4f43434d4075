"""Gives each model a process of its own, which keeps TensorFlow's noise and crashes away from the user."""

import importlib.util
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from tfwatchd.core.errors import BadSettings, Failed
from tfwatchd.core.text import clean
from tfwatchd.offline.models import files
from tfwatchd.offline.models.request import Measured, Request, shapes

Answer = tuple[Measured, list[dict[str, Any]]]


@dataclass(frozen=True)
class Task:
    path: str
    request: Request
    scratch: str
    # Of two models, the leader leaves its inputs and outputs in `scratch`, and the follower repeats them.
    role: Literal["alone", "leader", "follower"] = "alone"


def measure(path: str, request: Request) -> Measured:
    check(request, path)
    with tempfile.TemporaryDirectory(prefix="tfwatchd-") as scratch:
        return _ask(Task(path, request, scratch))[0]


def compare(path: str, other: str, request: Request) -> tuple[Measured, Measured, list[dict[str, Any]]]:
    check(request, path, other)
    # Only a quantized model knows the range of its inputs, so it leads, unless the flags name the other's tensors.
    other_leads = files.kind_of(other) == "tflite" != files.kind_of(path) and not (request.inputs or request.outputs)
    with tempfile.TemporaryDirectory(prefix="tfwatchd-") as scratch:
        first = Task(path, _logging_to(request, "model"), scratch)
        second = Task(other, _logging_to(request, "against"), scratch)
        if not other_leads:
            return _ask_both(first, second)
        leader, follower, entries = _ask_both(second, first)
    return follower, leader, [entry | {"name": entry["other_name"], "other_name": entry["name"]} for entry in entries]


def _logging_to(request: Request, run: str) -> Request:
    return replace(request, logdir=request.logdir and os.path.join(request.logdir, run))


def _ask_both(leader: Task, follower: Task) -> tuple[Measured, Measured, list[dict[str, Any]]]:
    led, _ = _ask(replace(leader, role="leader"))
    followed, entries = _ask(replace(follower, role="follower"))
    return led, followed, entries


def check(request: Request, *paths: str) -> None:
    shapes(request)
    if request.runs is not None and request.runs < 1:
        raise BadSettings(f"--runs must be at least 1, not {request.runs}")
    for path in paths:
        files.checked(path)
    if not importlib.util.find_spec("tensorflow"):
        raise Failed(f"cannot load {paths[0]} without TensorFlow; install tfwatchd with its `tensorflow` extra")


def _ask(task: Task) -> Answer:
    answer_file = Path(task.scratch, f"{task.role}.answer")
    log = Path(task.scratch, f"{task.role}.log")
    settings = {"KERAS_BACKEND": "tensorflow", "KERAS_HOME": task.scratch, "TMPDIR": task.scratch}
    settings["TF_USE_LEGACY_KERAS"] = "0"  # Keras 2 has no safe mode for .h5
    with log.open("wb") as noise:
        status = subprocess.run(
            # -P keeps the current directory off the module path.
            [sys.executable, "-P", "-m", "tfwatchd.offline.models.child", answer_file],
            input=pickle.dumps(task),
            stdout=noise,
            stderr=noise,
            env=os.environ | settings,
            check=False,
        ).returncode
    if status == 0 and answer_file.exists():
        answer: Answer | Exception = pickle.loads(answer_file.read_bytes())
        if isinstance(answer, Exception):
            raise answer
        return answer
    if status == -signal.SIGKILL:
        raise Failed(f"TensorFlow was killed while it ran {task.path}, likely for memory; pass a smaller --input")
    last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
    how = signal.strsignal(-status) if status < 0 else clean(last_line, 200)
    raise Failed(f"TensorFlow crashed on {task.path} ({how}); the file may be damaged, so copy or export it again")
