"""What is done to a program from outside, and what a right alert says of it."""

import contextlib
import fcntl
import os
import shutil
import signal
from dataclasses import dataclass

SLOWED, DIED = ("InputStarved", "TrainingSlow"), ("TrainingDied",)


@dataclass(frozen=True)
class Fault:
    name: str
    plant: object
    alerts: tuple = ("TrainingStalled",)  # any of them finds it
    cause: str = "unknown"
    is_piped: bool = False
    has_small_disk: bool = False  # its folder `out` is a file system of its own
    needs_core: bool = False  # the program goes on computing


def fifo(name):
    def plant(take):
        os.mkfifo(take.work / "fifo")
        os.replace(take.work / "fifo", take.work / name)

    return Fault("a data file becomes a FIFO", plant, cause="deadlock")


def _lock(take):
    file = (take.work / "samples.lock").open("w")
    take.rig.on_close(file.close)
    fcntl.flock(file, fcntl.LOCK_EX)


def _take_the_core(take):
    for index in range(6):
        take.rig.spawn(f"hog{index}", ["sha256sum", "/dev/zero"])


def _enlarge_images(take):
    (take.work / "link").symlink_to("large")
    os.replace(take.work / "link", take.work / "images")


def _fill_disk(take):
    with contextlib.suppress(OSError), open(f"/proc/{take.trainer().pid}/cwd/out/filler", "wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))


STOPPED = Fault("the process is stopped", lambda take: take.trainer().suspend(), cause="suspended")
STOPPED_WORKER = Fault("a worker is stopped", lambda take: take.signal_worker(signal.SIGSTOP), cause="suspended")
KILLED_WORKER = Fault(
    "a worker is killed",
    lambda take: take.signal_worker(signal.SIGKILL),
    ("TrainingDied", "TrainingStalled"),
    "worker_died",
)
KILLED_SIMULATOR = Fault(
    "its first simulator is killed",
    lambda take: take.trainer().children()[0].kill(),
    KILLED_WORKER.alerts,
    "worker_died",
)
SILENT_SERVER = Fault("the data server falls silent", lambda take: take.server.answers.clear(), cause="network_wait")
SLOW_SERVER = Fault(
    "the data server is ten times slower", lambda take: take.server.slow_down(10), SLOWED, "network_wait"
)
FULL_PIPE = Fault("its output pipe fills", lambda take: take.tee().suspend(), cause="blocked_output", is_piped=True)
HELD_LOCK = Fault("another program keeps its data's lock", _lock, cause="lock_wait")
TAKEN_CORE = Fault("six busy programs join its core", _take_the_core, SLOWED, "cpu_contention", needs_core=True)
LARGE_IMAGES = Fault("its images become far larger", _enlarge_images, SLOWED, "slow_preprocessing", needs_core=True)
FULL_DISK = Fault("its disk fills", _fill_disk, DIED, "disk_full", has_small_disk=True, needs_core=True)
SEGFAULT = Fault("it gets SIGSEGV", lambda take: take.trainer().send_signal(signal.SIGSEGV), DIED, "crashed")
DELETED_OUTPUT = Fault(
    "its output folder is deleted", lambda take: shutil.rmtree(take.work / "out"), DIED, "crashed", needs_core=True
)
