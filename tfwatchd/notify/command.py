"""A program as a receiver. It gets one alert as JSON on its standard input, with no shell."""

import contextlib
import json
import os
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence

from tfwatchd.core.dicts import only
from tfwatchd.notify import webhook
from tfwatchd.notify.cooldown import trusted_labels
from tfwatchd.notify.notice import Notice
from tfwatchd.notify.receiver import Answer, Receiver

MAX_OUTPUT_BYTES = 8192
# The daemon's other variables may hold its secrets.
_PASSED_ON = ("PATH", "HOME", "LANG", "LC_ALL", "TZ", "USER", "SLURM_CONF", "KUBECONFIG", "XDG_RUNTIME_DIR")


def run(command: Sequence[str], text: str, seconds: float, environment: Mapping[str, str]) -> tuple[int | None, str]:
    """Its exit status, or None if it ran out of time, and the last line of its output. Raises OSError."""
    with open(os.memfd_create("alert"), "w+b") as given:  # a pipe would block on a program that does not read
        given.write(text.encode())
        given.seek(0)
        child = subprocess.Popen(
            command,
            stdin=given,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            bufsize=0,
            start_new_session=True,
        )
    output = bytearray()

    def listen() -> None:
        assert child.stdout
        with child.stdout:
            while data := child.stdout.read(MAX_OUTPUT_BYTES):
                output[:] = (output + data)[-MAX_OUTPUT_BYTES:]

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    try:
        status: int | None = child.wait(seconds)
    except subprocess.TimeoutExpired:
        status = None
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(child.pid, signal.SIGKILL)
            child.wait(1)
    listener.join(0.5)
    return status, output.decode(errors="replace").strip().rpartition("\n")[2]


def _input(notice: Notice) -> str:
    pid, _, ticks = notice.about.process_key.partition("-")
    process = {"pid": int(pid), "start_ticks": int(ticks), "started": notice.about.started_wall_time} if pid else None
    more = {"process": process, "trusted_labels": trusted_labels(notice.labels), "first_host": notice.about.leads}
    return json.dumps(webhook.entry(notice) | more) + "\n"


def send(receiver: Receiver, notices: Sequence[Notice]) -> Answer:
    """It acts on a job, so it is run again only if it asks for that."""
    environment = only(os.environ, _PASSED_ON)
    try:
        status, last = run(receiver.command, _input(notices[0]), receiver.timeout_seconds, environment)
    except OSError as error:
        return Answer(f"cannot run it: {error.strerror}", retry=True)
    if status is None:
        return Answer(f"it was killed after {receiver.timeout_seconds:g} s")
    return Answer(f"exit status {status}" + (f": {last}" if last else ""), status == 0, retry=status == os.EX_TEMPFAIL)
