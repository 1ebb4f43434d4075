"""A log on its way through the sources: first found, then followed."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from tfwatchd.core.frame import Checkpoint, Error, QueueFacts, Series, SlowestOp, Space
from tfwatchd.core.frame.missing import UNREAD, Missing
from tfwatchd.core.text import clean
from tfwatchd.formats.tfevents.names import Origin
from tfwatchd.sources.jobs.identities import Identity
from tfwatchd.sources.linux.processes import Stat


class Found(NamedTuple):
    """A log that was found through a process."""

    path: str
    inner_path: str = ""  # the writer's own name for it, if we reach it through /proc
    format: str = "events"
    # None for an event file, which tells its own writer. Several are ranks, or else unrelated jobs.
    writers: tuple[Stat, ...] | None = None
    needs_loss: bool = False  # its writer has loaded no framework, so a bar alone may be pip's
    identity: Identity | None = None  # of its writer, if it has only one

    @property
    def label(self) -> str:
        if self.format == "trainer_state":  # each checkpoint's copy goes on from the last
            return clean(f"{(self.inner_path or self.path).rsplit('/', 2)[0]}/*/trainer_state.json")
        return clean(self.inner_path if self.inner_path and self.format != "events" else self.path)

    @property
    def is_descriptor(self) -> bool:
        """Its path is /proc/PID/fd/N, which is its writer's file whatever has been renamed or deleted."""
        return self.format == "console"


UNCLAIMED = Found("")


class Pane(NamedTuple):
    """Of tmux."""

    socket: str
    name: str
    terminal: str
    uid: int


class Saved(NamedTuple):
    """The checkpoints of a job or a run, the oldest first, and the disk that it writes to."""

    checkpoints: tuple[Checkpoint, ...] = ()
    disk: Space | Missing = UNREAD
    trainer_state: Found | None = None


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
    writers: tuple[Stat, ...] | None = None  # None once no process claims it
    shows_training: bool = True
    listed: bool = True  # its run is shown even with no job
    owner: int | None = None  # None if it may be anybody's
    series: tuple[Series, ...] | Missing = ()  # what it gained in this tick
    queues: tuple[QueueFacts, ...] = ()
    slowest_op: SlowestOp | None = None
    claim: Found = UNCLAIMED  # by which it was found
    is_late: bool = False  # its first steps came only as its writer let go of it

    @property
    def name(self) -> str:
        return self.real_path.rpartition("/")[2]

    @property
    def is_event_file(self) -> bool:
        return self.format == "events"


class LogsReport(NamedTuple):
    files: tuple[LogFile, ...] = ()
    counts: Counter[str] = Counter()  # noqa: RUF012
    older_files: int = 0
    problem: str = ""
    saved: Mapping[str, Saved] = {}  # by run, if that has a writer
    roots: tuple[str, ...] = ()  # its log directories, as given and with their links followed
    errors: tuple[Error, ...] = ()
    missing_roots: tuple[str, ...] = ()

    def late(self, why: Missing) -> "LogsReport":
        """The same files, with no news of them."""
        return self._replace(files=tuple(file._replace(series=why) for file in self.files))
