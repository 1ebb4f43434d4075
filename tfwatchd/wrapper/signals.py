"""Which signals must be passed on to the job."""

import os
import resource
import signal
import subprocess
import time
from signal import Signals

from tfwatchd.sources.linux import kernel

STOPPING = (Signals.SIGHUP, Signals.SIGINT, Signals.SIGQUIT, Signals.SIGTERM)
PASSED_ON = (*STOPPING, Signals.SIGUSR1, Signals.SIGUSR2, Signals.SIGALRM, Signals.SIGXCPU)
# systemd and Slurm signal one process after another.
SETTLE_SECONDS = 0.05


def do_nothing(*_: object) -> None:
    """Unlike an ignored signal, one with a handler is not inherited."""


class Witness:
    """The terminal, Slurm and systemd signal the job as well as us, and a second Ctrl-C would cut its clean-up short.

    So an idle process stands in our group with those signals blocked. What is pending for it has reached the job too.
    """

    def __init__(self) -> None:
        before = signal.pthread_sigmask(signal.SIG_BLOCK, PASSED_ON)
        try:
            self.process = subprocess.Popen(
                ["/bin/cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def has_seen(self, number: int) -> bool:
        time.sleep(SETTLE_SECONDS)
        pending = kernel.read_or_empty(f"/proc/{self.process.pid}/status").partition("ShdPnd:")[2].split()[:1]
        return any(int(mask, 16) >> (number - 1) & 1 for mask in pending)

    def close(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()
        self.process.returncode = 0  # it is reaped with the orphans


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
