"""A log on its way through the sources: first found, then followed."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from tfwatchd.core.frame import RunReading, Series
from tfwatchd.formats.tfevents.names import Origin
from tfwatchd.sources.linux.processes import Stat


class Found(NamedTuple):
    """A log that was found through a process."""

    path: str
    inner_path: str = ""  # the writer's own name for it, if we reach it through /proc
    format: str = "events"
    writers: tuple[Stat, ...] = ()  # of any other format; several are ranks, or else unrelated jobs
    own_bytes: int | None = None  # the most that its writer can have written to it


class LogFile(NamedTuple):
    path: str
    real_path: str
    inode: int
    size: int
    run: str  # empty if it names none, as a console does
    origin: Origin
    last_wall_time: float
    format: str = "events"
    label: str = ""
    writers: tuple[Stat, ...] = ()
    has_steps: bool = True
    has_loss: bool = False
    listed: bool = True  # its run is shown even with no job

    @property
    def name(self) -> str:
        return self.real_path.rpartition("/")[2]


class LogsReport(NamedTuple):
    runs: tuple[RunReading, ...] = ()
    files: tuple[LogFile, ...] = ()
    counts: Counter[str] = Counter()  # noqa: RUF012
    older_files: int = 0
    problem: str = ""
    unnamed: Mapping[str, tuple[Series, ...]] = {}  # what the files that name no run gained, by path
