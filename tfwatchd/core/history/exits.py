"""Events that are gone by the time that a job hangs or dies of them, and so are remembered."""

import math
from collections.abc import Container
from dataclasses import dataclass, replace
from signal import Signals

from tfwatchd.core.frame import ChildExit, Frame, HostReading
from tfwatchd.core.frame.missing import at_least, growth

# Ctrl-C, and what `kill`, schedulers and pools send: somebody meant it.
ASKED_TO_STOP = (Signals.SIGINT, Signals.SIGTERM)
_SHELL_SIGNAL_BASE = 128
_SIGNAL_NAMES = {signal.value: signal.name for signal in Signals}
# A child that fails sooner than this with an ordinary status is a helper, such as git.
WORKER_SECONDS = 10
# Two events that are seen this close together may be one.
SAME_MOMENT_SECONDS = 7


def signal_of(wait_status: int) -> int:
    """0 for an ordinary exit. A shell passes its child's signal on as 128 plus its number.

    The rules may not import os, so this file alone takes a wait status apart.
    """
    return wait_status & 0x7F or max(0, (wait_status >> 8 & 0xFF) - _SHELL_SIGNAL_BASE)


def is_failure(wait_status: int) -> bool:
    return wait_status != 0 and signal_of(wait_status) not in ASKED_TO_STOP


def describe(wait_status: int) -> str:
    if not (number := wait_status & 0x7F):
        return f"exited with status {wait_status >> 8 & 0xFF}"
    return "was killed by " + _SIGNAL_NAMES.get(number, f"signal {number}")


@dataclass(frozen=True, slots=True)
class Exits:
    oom_monotonic_seconds: float = -math.inf
    worker: ChildExit | None = None
    worker_monotonic_seconds: float = -math.inf
    gpu_error: str = ""
    gpu_error_monotonic_seconds: float = -math.inf


def note_gpus(before: Exits, indexes: Container[int], frame: Frame) -> Exits:
    """`indexes` are the GPUs that the job was on. They no longer list it once it has died."""
    for gpu in frame.known_gpus:
        if gpu.errors and gpu.index in indexes:
            text = f"GPU {gpu.index} reported {gpu.errors[0].text}"
            return replace(before, gpu_error=text, gpu_error_monotonic_seconds=frame.monotonic_seconds)
    return before


def note(before: Exits, ended: tuple[ChildExit, ...], host_before: HostReading, frame: Frame) -> Exits:
    # The host's count has the cgroups' kills too, and unlike theirs does not vanish with the job.
    if at_least(growth(host_before.oom_kills_total, frame.known_host.oom_kills_total), 1):
        before = replace(before, oom_monotonic_seconds=frame.monotonic_seconds)
    failed = [
        child
        for child in ended
        if is_failure(child.wait_status)
        and child.wait_status != Signals.SIGPIPE
        and (child.wait_status & 0x7F or child.age_seconds >= WORKER_SECONDS)
    ]
    if failed:
        worker = max(failed, key=lambda child: bool(child.wait_status & 0x7F))  # the others fail because of it
        before = replace(before, worker=worker, worker_monotonic_seconds=frame.monotonic_seconds)
    return before
