"""What is done to a program from outside, and what a right alert says of it."""

import os
import signal
from dataclasses import dataclass


@dataclass(frozen=True)
class Fault:
    name: str
    plant: object
    alerts: tuple = ("TrainingStalled",)  # any of them finds it
    cause: str | None = None  # None if tfwatchd has no name for it
    is_piped: bool = False


def fifo(name):
    def plant(take):
        os.mkfifo(take.work / "fifo")
        os.replace(take.work / "fifo", take.work / name)

    return Fault("a data file becomes a FIFO", plant)


STOPPED = Fault("the process is stopped", lambda take: take.trainer().suspend(), cause="suspended")
STOPPED_WORKER = Fault("a worker is stopped", lambda take: take.signal_worker(signal.SIGSTOP), cause="suspended")
KILLED_WORKER = Fault(
    "a worker is killed",
    lambda take: take.signal_worker(signal.SIGKILL),
    ("TrainingDied", "TrainingStalled"),
    "worker_died",
)
SILENT_SERVER = Fault("the data server falls silent", lambda take: take.server.answers.clear(), cause="network_wait")
SLOW_SERVER = Fault(
    "the data server is ten times slower", lambda take: take.server.slow_down(10), ("InputStarved", "TrainingSlow")
)
FULL_PIPE = Fault("its output pipe fills", lambda take: take.tee().suspend(), cause="blocked_output", is_piped=True)
