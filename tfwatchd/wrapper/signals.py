"""Which signals must be passed on to the job."""

import contextlib
import os
import resource
import signal
import subprocess
import time
from collections.abc import Iterator
from signal import Signals

from tfwatchd.sources.linux import kernel

STOPPING = (Signals.SIGHUP, Signals.SIGINT, Signals.SIGQUIT, Signals.SIGTERM)
PASSED_ON = (*STOPPING, Signals.SIGUSR1, Signals.SIGUSR2, Signals.SIGALRM, Signals.SIGXCPU)
# systemd and Slurm signal one process after another.
SETTLE_SECONDS = 0.05


def do_nothing(*_: object) -> None:
    """Unlike an ignored signal, one with a handler is not inherited."""


def send(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def start_cat(source: int, target: int) -> subprocess.Popen[bytes]:
    """A small process that only the end of its input ends, since it blocks the signals that a job may get."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, PASSED_ON)
    try:
        process = subprocess.Popen(["/bin/cat"], stdin=source, stdout=target, stderr=subprocess.DEVNULL, cwd="/")
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    process.returncode = 0  # it is reaped with the orphans
    return process


class Witness:
    """The terminal, Slurm and systemd signal the job as well as us, and a second Ctrl-C would cut its clean-up short.

    So an idle process stands in our group with those signals blocked. What is pending for it has reached the job too.
    """

    def __init__(self) -> None:
        self.process = start_cat(subprocess.PIPE, subprocess.DEVNULL)

    def pass_on(self, number: int, pid: int | None) -> None:
        """Unless that process has got it already."""
        if self._has_seen(number):
            assert self.process.stdin
            self.process.stdin.close()
            self.process = start_cat(subprocess.PIPE, subprocess.DEVNULL)
        elif pid:
            send(pid, number)

    def _has_seen(self, number: int) -> bool:
        time.sleep(SETTLE_SECONDS)
        pending = kernel.read_or_empty(f"/proc/{self.process.pid}/status").partition("ShdPnd:")[2].split()[:1]
        return any(int(mask, 16) >> (number - 1) & 1 for mask in pending)


def reaped() -> Iterator[tuple[int, int]]:
    """The pid and wait status of each child that has ended."""
    with contextlib.suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            yield child


def end_as(wait_status: int) -> int:
    """Dies of the job's signal, so that a shell sees what it would have seen. Otherwise returns its exit status."""
    if not os.WIFSIGNALED(wait_status):
        return os.WEXITSTATUS(wait_status)
    number = os.WTERMSIG(wait_status)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != Signals.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    return 128 + number  # a container's first process cannot signal itself
