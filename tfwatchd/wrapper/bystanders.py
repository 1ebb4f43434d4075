"""Keeps other processes out of the job's tree, so that all that descends from `exec` may be ended.

A shell hands its children over to the program that it execs, as `tee` in `> >(tee log)`. And the first process of a
container adopts every orphan in it.
"""

import ctypes
import os
import signal
from collections.abc import Sequence
from signal import Signals

from tfwatchd.wrapper import signals
from tfwatchd.wrapper.signals import Witness

_SET_PARENT_DEATH_SIGNAL = 1


def leave_behind(handled: Sequence[Signals]) -> None:
    """Returns in a process that has no children. If that is a new one, the old passes signals and the status on."""
    if os.getpid() != 1 and not _has_children():
        return
    awaited = [*handled, Signals.SIGCHLD]
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    child = os.fork()
    status = _wait_for(child, awaited) if child else None
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    if status is not None:
        os._exit(signals.end_as(status))
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, Signals.SIGKILL, 0, 0, 0)


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _wait_for(child: int, awaited: Sequence[Signals]) -> int:
    witness = Witness()
    while (status := dict(signals.reaped()).get(child)) is None:
        number = signal.sigwait(awaited)
        if number != Signals.SIGCHLD:
            witness.pass_on(number, child)
    return status
