"""Which alerts the daemon leaves to `tfwatchd exec`, when both would send them to one receiver."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import IO

from tfwatchd.core.frame import JobReading
from tfwatchd.core.incidents import Alert
from tfwatchd.core.snapshot import Snapshot
from tfwatchd.notify.notice import Notice
from tfwatchd.sources.jobs import receipts, wrappers
from tfwatchd.sources.linux import owners, processes
from tfwatchd.sources.linux.guarded import Attempts

# A job's death and its account can come some minutes after it was last seen.
KEPT_SECONDS = 600


@dataclass
class _Receipt:
    file: IO[bytes] | None = None  # None while it cannot be opened
    needed_monotonic_seconds: float = 0
    last_word: float | None = None  # once exec has ended

    def read(self) -> float | None:
        if self.file is None:
            return receipts.NOTHING  # exec may be gone, and an alert had better come twice than never
        if self.last_word is None:
            self.last_word = receipts.last_word(self.file)
        if self.last_word is not None:
            self.file.close()
        return self.last_word

    def close(self) -> None:
        if self.file:
            self.file.close()


class Execs:
    def __init__(self) -> None:
        self._receipts: dict[tuple[str, str], _Receipt] = {}  # by job key and receiver's mark
        self._attempts = Attempts()

    def follow(self, snapshot: Snapshot, marks: Collection[str]) -> None:
        """Called each tick, since a receipt can be opened only while its exec lives."""
        now = snapshot.frame.monotonic_seconds
        needed = {incident.current.about.job_key for incident in snapshot.incidents}
        for job in snapshot.jobs:
            needed.add(job.reading.key)
            for mark in set(job.reading.exec_receivers).intersection(marks):
                self._follow(job.reading, mark)
        for (job_key, mark), receipt in list(self._receipts.items()):
            if job_key in needed:
                receipt.needed_monotonic_seconds = now
            elif now - receipt.needed_monotonic_seconds > KEPT_SECONDS:
                self._receipts.pop((job_key, mark)).close()

    def sends(self, notice: Notice, mark: str) -> bool:
        """Whether an exec still may send it, or has."""
        receipt = self._receipts.get((notice.about.job_key, mark))
        if mark not in notice.about.exec_receivers or receipt is None:
            return mark in notice.about.exec_receivers
        until = receipt.read()
        if until in (None, receipts.EVERYTHING):
            return True
        return notice.labels["alertname"] == Alert.DIED and notice.about.started_wall_time <= (until or 0)

    def _follow(self, job: JobReading, mark: str) -> None:
        receipt = self._receipts.setdefault((job.key, mark), _Receipt())
        if receipt.file is None:
            receipt.file = self._attempts.run(job.key, owners.of_process(job.pid), partial(_open, job, mark))
        elif receipt.read() is not None and processes.is_alive(job):  # it has outlived its exec
            receipt.last_word = receipts.NOTHING


def _open(job: JobReading, mark: str) -> IO[bytes] | None:
    """The job itself may have ended since it was read."""
    wrapper = wrappers.pid_of(job.wrapper_key)
    for fd, its_mark in wrappers.notes(wrapper, wrappers.RECEIVER):
        if its_mark == mark:
            return receipts.open_theirs(wrapper, fd)
    return None
