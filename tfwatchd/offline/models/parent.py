"""Runs the models in a process of their own, which keeps TensorFlow's noise and crashes away from the user."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tfwatchd.core.errors import BadSettings, Failed
from tfwatchd.core.text import clean
from tfwatchd.offline.models import files
from tfwatchd.offline.models.request import Answer, Request, shapes, short


def requests(
    paths: Sequence[str],
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    runs: int | None = None,
    logdir: str | None = None,
) -> list[Request]:
    """Checks the flags and the files, of one model or of two to compare."""
    located = list(map(files.checked, paths))
    first = Request(paths[0], located[0], shapes(inputs), list(map(short, outputs)), runs, logdir)
    if runs is not None and runs < 1:
        raise BadSettings(f"--runs must be at least 1, not {runs}")
    if len(paths) == 1:
        return [first]
    # Only a quantized model knows the range of its inputs, so it leads, unless the flags name the other's tensors.
    second_leads = located[1].kind == "tflite" != located[0].kind and not (inputs or outputs)
    return [
        first._replace(logdir=logdir and os.path.join(logdir, "model"), follows=second_leads),
        first._replace(
            path=paths[1],
            located=located[1],
            logdir=logdir and os.path.join(logdir, "against"),
            follows=not second_leads,
        ),
    ]


def measure(asked: list[Request]) -> Answer:
    with tempfile.TemporaryDirectory(prefix="tfwatchd-") as scratch:
        answer = _ask(asked, scratch)
    if isinstance(answer, Exception):
        raise answer
    return answer


def _ask(asked: list[Request], scratch: str) -> Answer | Exception:
    answer_file = Path(scratch, "answer")
    settings = {"KERAS_BACKEND": "tensorflow", "KERAS_HOME": scratch, "TMPDIR": scratch}
    settings["TF_USE_LEGACY_KERAS"] = "0"  # Keras 2 has no safe mode for .h5
    # -P keeps the current directory off the module path.
    command = [sys.executable, "-P", "-m", "tfwatchd.offline.models.child", str(answer_file)]
    child = subprocess.run(
        command, input=pickle.dumps(asked), capture_output=True, env=os.environ | settings, check=False
    )
    if child.returncode == 0 and answer_file.exists():
        answer: Answer | Exception = pickle.loads(answer_file.read_bytes())
        return answer
    paths = " or ".join(request.path for request in asked)
    if child.returncode == -signal.SIGKILL:
        return Failed(f"TensorFlow was killed while it ran {paths}, likely for memory; pass a smaller --input")
    last_line = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    how = signal.strsignal(-child.returncode) if child.returncode < 0 else clean(last_line, 200)
    return Failed(f"TensorFlow crashed on {paths} ({how}); the file may be damaged, so copy or export it again")
