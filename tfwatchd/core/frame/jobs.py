"""A job's processes, threads and cgroup, and how it ended."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import NamedTuple

from tfwatchd.core.frame.missing import UNREAD, Missing, Reading, known
from tfwatchd.core.frame.runs import Space
from tfwatchd.core.text import clean


class Wait(StrEnum):
    """What a thread is doing, from its state and wait channel."""

    RUNNING = "running"
    LOCK = "lock"  # a futex, pipe, socket or child: something that another thread or process must do
    TIMER = "timer"
    STORAGE = "storage"
    STOPPED = "stopped"
    TRACED = "traced"
    UNKNOWN = "unknown"


class ThreadReading(NamedTuple):
    tid: int
    pid: int
    wait: Wait
    cpu_seconds_total: float
    run_queue_seconds_total: Reading = UNREAD


@dataclass(frozen=True, slots=True)
class CgroupReading:
    path: str
    memory_bytes: Reading = UNREAD
    memory_limit_bytes: Reading = UNREAD  # the lowest of its own and its ancestors'
    swap_bytes: Reading = UNREAD
    swap_in_bytes_total: Reading = UNREAD
    swap_out_bytes_total: Reading = UNREAD
    oom_kills_total: Reading = UNREAD
    cpu_quota_cores: Reading = UNREAD
    cpu_periods_total: Reading = UNREAD
    cpu_throttled_periods_total: Reading = UNREAD
    pressure_seconds_total: Mapping[str, float] = field(default_factory=dict)
    frozen: bool = False
    held_bytes: Reading = UNREAD  # what counts against that limit and cannot be dropped: anonymous and shared memory
    file_refault_bytes_total: Reading = UNREAD


class ChildExit(NamedTuple):
    pid: int
    age_seconds: float
    wait_status: int
    rank: int | None = None


class Neighbour(NamedTuple):
    pid: int
    program: str
    cpu_cores: float


class Traffic(NamedTuple):
    """Bytes on a job's TCP sockets, in both directions. Each count only means something as a difference."""

    bytes_total: int = 0
    one_way_bytes_total: int = 0  # on sockets that carried nothing the other way meanwhile
    queued_bytes_total: int = 0  # sent from sockets that still had more waiting


class Output(NamedTuple):
    """A file that a job's output goes to."""

    path: str
    inode: int | None
    uid: int  # of the job
    is_wrapped: bool = False  # by a container's runtime
    seen_bytes: int = 0  # its size when the job was last seen alive, if it is followed


class MainWait(StrEnum):
    """What a main thread sleeps on."""

    LOCK = "lock"
    NETWORK = "network"
    TERMINAL = "terminal"
    OTHER = "other"


class Purpose(StrEnum):
    """What a process's command line says that it is."""

    SCRIPT = "script"  # Python, and no more is known
    TRAINER = "trainer"
    LEARNER = "learner"
    EVALUATOR = "evaluator"
    NOTEBOOK = "notebook"
    DEBUGGER = "debugger"
    SERVER = "server"
    OTHER = "other"


@dataclass(frozen=True, slots=True)
class Owner:
    """Whose job it is, and what its scheduler calls it. These names are public, as labels."""

    user: str = ""
    slurm_job: str = ""
    pod: str = ""
    pod_uid: str = ""
    container: str = ""
    unit: str = ""
    group: str = ""  # only for a job that spans hosts, and the same on all of them
    unverified: str = ""  # which of the scheduler's names the job could have chosen itself, with commas between

    @property
    def labels(self) -> dict[str, str]:
        return {column.name: value for column in fields(self) if (value := getattr(self, column.name))}


@dataclass(frozen=True, slots=True)
class JobReading:
    """A process and its descendants, or several ranks added up. Totals include the children that were reaped."""

    key: str
    pid: int
    program: str
    started_wall_time: float
    monotonic_seconds: float
    open_runs: tuple[str, ...]
    closed_runs: tuple[str, ...]
    pids: tuple[int, ...]
    threads: tuple[ThreadReading, ...]
    cpu_seconds_total: float
    major_faults_total: float
    resident_bytes: Reading = UNREAD
    swap_bytes: Reading = UNREAD
    read_bytes_total: Reading = UNREAD  # any read call, so network mounts count too
    written_bytes_total: Reading = UNREAD
    disk_read_bytes_total: Reading = UNREAD
    opens_gpu: bool = False  # holds a GPU's device file, whether or not NVML lists it
    cgroup: CgroupReading | Missing = UNREAD
    anonymous_bytes: Reading = UNREAD
    loader_pids: tuple[int, ...] = ()  # PyTorch names its DataLoader workers
    worker_cpus: Reading = UNREAD  # how many CPUs its children may run on, all together; with none, its own
    shared_memory: Space | Missing = UNREAD  # its own /dev/shm
    child_exits: tuple[ChildExit, ...] = ()  # failures since the last frame
    neighbours: tuple[Neighbour, ...] = ()  # the busiest on its CPUs; looked for only while it waits for one
    peers: tuple[Neighbour, ...] = ()  # busy processes that it has a TCP connection to; only while it rests
    files: tuple[str, ...] = ()  # the event files that it has open
    owner: Owner = Owner()
    purpose: Purpose = Purpose.SCRIPT
    awaited: MainWait = MainWait.OTHER
    hidden: bool = False  # another user's, whose descriptors, waits and environment we may not read
    rank: int | None = None
    ranks: tuple["JobReading", ...] = ()  # if it has several on this host
    launcher_key: str = ""  # of a launcher that may restart it
    granted_gpus: tuple[str, ...] = ()  # by its scheduler, as indexes or UUIDs
    scheduled: bool = False  # by something that ends jobs with SIGKILL in the ordinary course
    asked_to_stop: bool = False  # its parent has just been ended by SIGTERM or SIGINT
    group_ratio: float = 1  # the share of its ranks that are on this host
    ticks: int = 1  # since the reading before; in those between, that one was given again
    name: str = ""  # its script and the last part of its working directory
    other_files: tuple[str, ...] = ()  # its open logs of other formats
    has_steps: bool = False  # a log that names no run has shown it to make steps
    connected: bool = False  # by TCP, to anything; looked for only while it is idle
    command_digest: str = ""  # of its arguments, folder and variables; empty if those do not tell it from other jobs
    outputs: tuple[Output, ...] = ()  # so that a later daemon can read how it ended
    on_terminal: bool = False  # it prints there, and no `exec` would see a Ctrl-C
    survives_sigterm: bool | None = None  # so one can pass unseen; None if no sign of one was looked for
    exec_receivers: tuple[str, ...] = ()  # digests of the receivers that `tfwatchd exec` sends its alerts to
    wrapper_key: str = ""  # of that process
    runs_a_cell: bool = False  # it is a Jupyter kernel whose main thread is outside its event loop
    traffic: Traffic | Missing = UNREAD  # looked at only while it uses little CPU
    limit_wall_time: float | None = None  # when Slurm will end it, as was known at its start
    was_requeued: bool = False
    training_tid: int = 0  # of the thread that runs the job's code, which under Ray is not its first

    @property
    def main_tid(self) -> int:
        return self.training_tid or self.pid

    @property
    def shown_name(self) -> str:
        return self.name or self.program

    @property
    def leads(self) -> bool:
        """This host has its first rank."""
        return not self.owner.group or any(part.rank == 0 for part in self.parts)

    @property
    def parts(self) -> tuple["JobReading", ...]:
        """Its ranks, or else itself."""
        return self.ranks or (self,)

    @property
    def log_name(self) -> str:
        """The last folder and the name of the file that it prints to. A whole path is only for its owner to see."""
        path = next((output.path for output in self.outputs if not output.path.startswith("/proc/")), "")
        return clean("/".join(re.sub(r"\.(log|out|err|txt)$", "", path).split("/")[-2:]))

    @property
    def known_cgroup(self) -> CgroupReading:
        """If it could not be read, each of its figures is missing."""
        return known(self.cgroup) or CgroupReading("")


class Reason(StrEnum):
    """Why a job ended. These names are public."""

    GPU_OOM = "gpu_oom"
    CUDA_ERROR = "cuda_error"
    COLLECTIVE_TIMEOUT = "collective_timeout"
    EXCEPTION = "exception"
    SIGNAL = "signal"
    NCCL_ERROR = "nccl_error"
    HOST_OOM = "host_oom"
    DISK_FULL = "disk_full"
    SHM_FULL = "shm_full"
    LOADER_DIED = "loader_died"
    RANK_DIED = "rank_died"
    PEER_FAILED = "peer_failed"
    PEER_TIMEOUT = "peer_timeout"
    MISSING_MODULE = "missing_module"
    MISSING_FILE = "missing_file"
    SEGFAULT = "segfault"
    KILLED = "killed"
    NODE_FAILURE = "node_failure"
    TIME_LIMIT = "time_limit"
    WALL_TIME = "wall_time"
    PREEMPTED = "preempted"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"
    TERMINATED = "terminated"
    EARLY_STOP = "early_stop"

    @property
    def label(self) -> "Reason":
        """Of an error, in an alert. Receivers match on these few."""
        return self if self in REASON_LABELS else Reason.EXCEPTION


REASON_LABELS = (Reason.GPU_OOM, Reason.CUDA_ERROR, Reason.COLLECTIVE_TIMEOUT, Reason.EXCEPTION, Reason.SIGNAL)


class FailedCommand(NamedTuple):
    """The command of a `tfwatchd exec`, which failed before it was seen to train, or whose launcher did."""

    wrapper_pid: int
    wrapper_key: str
    name: str
    user: str
    wait_status: int
    reason: Reason | None  # by the end of its output
    lasted_seconds: float


@dataclass(frozen=True, slots=True)
class Exit:
    job_key: str
    wait_status: int | Missing  # of the first rank that failed, else of its lead
    child_exits: tuple[ChildExit, ...] = ()
    pid: int | None = None
    rank: int | None = None
    restarted: bool = False  # its launcher has started it again
    asked_to_stop: bool = False
    reason: Reason | None = None  # by the end of its output
    was_missed: bool = False  # it ended while no daemon ran
    # With no status, what the end of its output shows:
    made_last_step: bool | None = None
    raised_wall_time: float | None = None  # of a traceback that no more steps followed
    ends_in_traceback: bool = False  # nor did anything else of the job's
    notice: Reason | None = None  # why it stopped without failing, if its output says so
    lost_a_peer: bool = False  # its first error only says that another rank has gone, or does not answer
