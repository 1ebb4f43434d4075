"""What Ray's processes say by their titles and open logs. Ray sets a worker's variables too late for /proc."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator

from tfwatchd.formats.opening import open_plain
from tfwatchd.sources.linux import processes
from tfwatchd.sources.linux.processes import Stat

TITLE = "ray::"
TRAIN_NAME = re.compile(r"ray::_?(RayTrain|TrainContr)")  # the kernel keeps 15 letters
FULL_NAMES = {"ray::RayTrainWo": "RayTrainWorker", "ray::_RayTrainW": "RayTrainWorker"}
# Each worker is connected to these, and on a large cluster they are always busy.
SERVICE_NAME = re.compile(r"gcs_server|raylet|ray::(DashboardA|RuntimeEnv|TrainContr|Synchroniz)")
HEAD_BYTES = 16 << 10
# Ray's own records. What a worker prints is read through its stdout and stderr.
OWN_LOG = re.compile(r".*/session_[^/]+/logs/")
_TRAIN_LOG = re.compile(r".*/(session_[^/]+)/logs/train/ray-train-sys-worker-\w+\.log")
_JOINING = re.compile(r'\[rank=(\d+), world_size=(\d+)\].{0,200}?"job_id": "(\w+)".{0,900}?"run_name": "([^"]*)"')
# Each gives a session's folder, after its user's id, and a job's id.
_WORKER_OUTPUT = re.compile(r"(?m)^(.*)/logs/worker-\w+-([0-9a-f]{8})-")
_DRIVER_LOG = re.compile(r"(?m)^(.*)/logs/python-core-driver-([0-9a-f]{8})")


def variables(pid: int) -> Iterator[tuple[str, str]]:
    """A train worker's place, as it logged it when it joined its process group. It can hang."""
    for fd, target in processes.targets(pid):
        if (log := _TRAIN_LOG.fullmatch(target)) and (joining := _JOINING.search(_head(f"/proc/{pid}/fd/{fd}"))):
            yield from zip(("RAY_RANK", "RAY_SIZE", "RAY_JOB", "RAY_RUN"), joining.groups(), strict=True)
            yield "RAY_SESSION", log[1]


def training_tid(stat: Stat) -> int:
    """The job's code runs in the busiest thread that Python started. Only those keep the worker's name.

    In any other process, it is the main thread.
    """
    tids = set(processes.tids(stat) if TRAIN_NAME.match(stat.name) else ()) - {stat.pid}
    threads = filter(None, (processes.live_thread(tid, f"/proc/{stat.pid}/task/{tid}") for tid in tids))
    busiest = max(threads, key=lambda thread: (thread.name == stat.name, thread.own_cpu_seconds), default=stat)
    return busiest.pid


def _head(path: str) -> str:
    with contextlib.suppress(OSError), open(open_plain(path), "rb") as file:
        return os.fsdecode(file.read(HEAD_BYTES))
    return ""


class Drivers:
    """A driver of Ray Train is no job, though it prints its workers' steps as it waits for them."""

    def __init__(self) -> None:
        self._drivers: dict[tuple[str, str], Stat] = {}  # by job
        self._jobs_that_train: set[tuple[str, str]] = set()

    def note(self, stat: Stat, uid: int, open_paths: Iterable[str]) -> None:
        """Only a job's workers show that it trains."""
        paths = f"\n{uid}".join(["", *open_paths])  # so that no user speaks for another's driver
        if TRAIN_NAME.match(stat.name):
            self._jobs_that_train.update(_WORKER_OUTPUT.findall(paths))
        # The first that holds the log, since a fork of the driver holds it too.
        self._drivers = dict.fromkeys(_DRIVER_LOG.findall(paths), stat) | self._drivers

    def waiting(self) -> frozenset[int]:
        """Also forgets those that have ended."""
        self._drivers = {job: stat for job, stat in self._drivers.items() if processes.is_alive(stat)}
        self._jobs_that_train.intersection_update(self._drivers)
        return frozenset(self._drivers[job].pid for job in self._jobs_that_train)
