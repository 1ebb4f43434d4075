"""Tests run side by side, and a job whose CPU the others take really is contended, and its steps really are late."""

import contextlib
import fcntl
import os
from pathlib import Path

import psutil

NICE = -7  # five times the others' weight, which leaves their light jobs enough


@contextlib.contextmanager
def first_for_the_cpu(process):
    """One process tree at a time goes before the other tests. It needs a session of its own, and root."""
    with open(__file__) as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        _renice(process.pid, NICE)
        try:
            yield
        finally:
            _renice(process.pid, 0)


def _renice(pid, nice):
    with contextlib.suppress(psutil.NoSuchProcess):
        for each in (top := psutil.Process(pid), *top.children(recursive=True)):
            # With autogroups the kernel weighs sessions, and without them threads.
            with contextlib.suppress(OSError):
                os.setpriority(os.PRIO_PGRP, os.getpgid(each.pid), nice)
                Path(f"/proc/{each.pid}/autogroup").write_text(str(nice))
