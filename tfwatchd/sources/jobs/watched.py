"""What is kept of one job between two looks, and when it is due for the next."""

import math
import time
from collections import defaultdict
from dataclasses import dataclass, field

from tfwatchd.core.frame import ChildExit, JobReading, Output
from tfwatchd.core.history.progress import CONSOLES
from tfwatchd.core.text import clean
from tfwatchd.sources.jobs.identities import Identity
from tfwatchd.sources.jobs.neighbours import Peers
from tfwatchd.sources.jobs.outputs import Outputs
from tfwatchd.sources.jobs.traffic import Meter
from tfwatchd.sources.linux import processes
from tfwatchd.sources.linux.processes import Stat, Threads
from tfwatchd.sources.runs.files import Pane
from tfwatchd.sources.runs.links import Link

FALTERING_RATIO = 0.6
# The background threads of a hung job come and go by less than the first, and stay under the second.
NOISE_CORES = 0.005
WORKING_CORES = 0.05

# From a scheduler's SIGTERM to its SIGKILL. A job that outlives this has only lost its parent.
GRACE_SECONDS = 120
Files = tuple[tuple[str, ...], tuple[str, ...]]


@dataclass
class Cadence:
    """When a job's processes are read. It has no clock of its own."""

    last: JobReading | None = None
    ticks: int = 0  # since that
    # The last tick's time, its lead's CPU seconds, and their rate, which takes two ticks to know.
    pulse: tuple[float, float, float] = (math.nan, 0, math.nan)

    def is_due(self, now: float, cpu_seconds: float, files: Files, seconds: float) -> bool:
        """After `seconds`, or sooner if its lead's CPU time changes as it does when a hang begins or ends."""
        then, cpu_before, before = self.pulse
        last = self.last
        cores = (cpu_seconds - cpu_before) / (now - then)
        self.ticks += 1
        self.pulse = (now, cpu_seconds, cores)
        if last is None or now - last.monotonic_seconds >= seconds or files != (last.files, last.other_files):
            return True
        falters = cores <= FALTERING_RATIO * before and before - cores >= NOISE_CORES
        return falters or 2 * before < WORKING_CORES <= cores


@dataclass
class Watched:
    stat: Stat  # its lead: the first process that was seen to write a run, or else to use a GPU or be a rank
    uid: int
    links: dict[str, Link] = field(default_factory=dict)
    identity: Identity = field(default_factory=Identity)
    outputs: dict[int, Outputs] = field(default_factory=dict)  # by the pid of its lead or a rank
    printed_bytes: dict[int | None, int] = field(default_factory=dict)  # by inode, at the last look alive
    readers: tuple[int, ...] = ()  # of its pipe
    ranks: dict[int, Stat] = field(default_factory=dict)  # with the lead; empty if that is no rank
    group_ratio: float = 1
    launcher: Stat | None = None  # if it may restart the ranks
    threads: dict[int, Threads] = field(default_factory=lambda: defaultdict(Threads))  # by rank's pid
    wrapper: int = 0  # the pid of the `tfwatchd exec` that it runs under, if any
    wrapper_key: str = ""
    exec_receivers: tuple[str, ...] = ()
    needs_no_log: bool = False  # it has used a GPU, or met other ranks
    opens_gpu: bool = False
    survey_due: float = 0
    survey_delay_seconds: float = 1
    cadence: Cadence = field(default_factory=Cadence)
    meter: Meter = field(default_factory=Meter)
    peers: Peers = field(default_factory=Peers)
    others: dict[int, Stat] = field(default_factory=dict)  # its processes but the lead, at the last look
    failed_ranks: list[ChildExit] = field(default_factory=list)
    parent_stopped: float = -math.inf
    gone_since: float | None = None  # while its exit status, or its launcher's answer, is awaited
    looks_gone: int = 0

    def add_link(self, link: Link) -> None:
        """Its writer may be gone before its first survey. Only the console's claim then says who it was."""
        self.links[link.file.path] = link
        claim = link.file.claim
        if claim.is_descriptor and claim.identity and not self.outputs:
            self.uid = claim.identity.uid
            self.identity = claim.identity
            self.outputs[self.stat.pid] = Outputs(places=(Output(claim.inner_path, link.file.inode, self.uid),))

    def is_due(self, seconds: float) -> bool:
        return self.cadence.is_due(time.monotonic(), processes.cpu_clock(self.stat.pid) or 0, self.open_files, seconds)

    @property
    def parent_was_stopped(self) -> bool:
        return time.monotonic() - self.parent_stopped < GRACE_SECONDS

    @property
    def open_files(self) -> Files:
        """Its event files, and its other logs."""
        files = sorted(link.file for link in self.links.values() if link.closed_size is None)
        events = tuple(clean(file.path) for file in files if file.is_event_file)
        return events, tuple(file.label for file in files if not file.is_event_file)

    @property
    def consoles(self) -> set[str]:
        return {path for path, link in self.links.items() if link.file.format in CONSOLES}

    def places(self, pid: int) -> list[Output | Pane]:
        """Where its lead or a rank prints."""
        return [
            place._replace(seen_bytes=self.printed_bytes.get(place.inode, 0)) if isinstance(place, Output) else place
            for place in self.outputs[pid].places
        ]

    @property
    def output_files(self) -> tuple[Output, ...]:
        places = (place for pid in self.outputs for place in self.places(pid))
        return tuple(dict.fromkeys(place for place in places if isinstance(place, Output)))

    @property
    def pids(self) -> set[int]:
        return {self.stat.pid, *self.others}

    def has(self, pid: int) -> bool:
        return pid in self.pids or self.rank_of(pid) is not None

    def rank_of(self, pid: int) -> int | None:
        return next((rank for rank, stat in self.ranks.items() if stat.pid == pid), None)
