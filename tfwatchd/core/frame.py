"""One tick's facts. Counters are raw, and a field that is added must have a default."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import NamedTuple

from tfwatchd.core.missing import UNREAD, Missing, Reading
from tfwatchd.core.places import Dump, Profile


class Role(StrEnum):
    LOSS = "loss"
    GRADIENT_NORM = "gradient_norm"
    ACCURACY = "accuracy"
    LEARNING_RATE = "learning_rate"
    QUEUE_FILL = "queue_fill"
    STEP_RATE = "step_rate"
    DATA_SECONDS = "data_seconds"
    STEP_SECONDS = "step_seconds"
    INPUT_WAIT_PERCENT = "input_wait_percent"
    INPUT_WAIT_RATIO = "input_wait_ratio"
    BLOCKED_SECONDS = "blocked_seconds"
    PHASE = "phase"
    EMPTY_QUEUE = "empty_queue"
    STOPPED_RUNNER = "stopped_runner"
    STEP = "step"  # a console's counter; its value is 1 while more steps are due, and 0 once it has finished
    WORK = "work"  # a console's evaluation, download or preprocessing: a sign of life, but no training step
    MONITOR = "monitor"  # a reading of the hardware, which a timer may log on through a hang
    OTHER = "other"


@dataclass(frozen=True, slots=True)
class Meaning:
    role: Role = Role.OTHER
    evaluation: bool = False
    counts_samples: bool = False  # its step is a number of samples or tokens
    queue_rank: int = 0  # higher is nearer the model; 0 says nothing about the model's input
    reinforcement: bool = False  # only reinforcement learning logs it


# The step of a value whose line names none, such as Hugging Face's dict. It belongs to the job's current step.
NO_STEP = -1


class Point(NamedTuple):
    wall_time: float
    step: int
    value: float


@dataclass(frozen=True, slots=True)
class Series:
    """What one file gained for one tag since the last frame. Dense points are thinned."""

    tag: str
    file: str
    meaning: Meaning
    points: tuple[Point, ...]
    steps_logged: int  # changes of step between the first and the last point, before thinning
    source: str = ""  # its file's format, unless that is an event file
    axis: int = 0  # it changes when the tag begins to count something else


@dataclass(frozen=True, slots=True)
class Space:
    """A file system's room, as an ordinary user may use it."""

    device: int
    total_bytes: float
    free_bytes: float
    total_inodes: float = 0  # 0 where they are not limited
    free_inodes: float = 0


class Checkpoint(NamedTuple):
    wall_time: float
    path: str
    size_bytes: int
    unscaled: bool = False  # it shows that the job uses no loss scale, so its gradients never overflow by design


class QueueFacts(NamedTuple):
    """From a logged graph."""

    name: str
    capacity: int  # 0 if it has none
    min_after_dequeue: int
    record_bytes: int | None
    feeders: tuple[str, ...]  # the queues that its records come from


class SlowestOp(NamedTuple):
    name: str
    type: str
    seconds: float
    step_seconds: float
    step: int


class Framework(StrEnum):
    TENSORFLOW = "tensorflow"
    PYTORCH = "pytorch"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class RunReading:
    path: str
    files: tuple[str, ...] = ()
    series: tuple[Series, ...] | Missing = ()
    remote: bool = False  # its newest file names another host
    queues: tuple[QueueFacts, ...] = ()
    slowest_op: SlowestOp | None = None  # of the last trace that it logged
    framework: Framework = Framework.UNKNOWN  # by the form of its newest file's name
    disk: Space | Missing = UNREAD
    checkpoints: tuple[Checkpoint, ...] = ()  # the newest files, oldest first
    job_key: str = ""  # only with no path: the progress of a job whose logs name no run
    has_events: bool = True  # else its logs are of other formats

    @property
    def key(self) -> str:
        return self.path or self.job_key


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


class Awaited(StrEnum):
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

    @property
    def labels(self) -> dict[str, str]:
        return {each.name: value for each in fields(self) if (value := getattr(self, each.name))}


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
    awaited: Awaited = Awaited.OTHER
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


@dataclass(frozen=True, slots=True)
class Exit:
    job_key: str
    wait_status: int | Missing  # of the first rank that failed, else of its lead
    child_exits: tuple[ChildExit, ...] = ()
    pid: int | None = None
    rank: int | None = None
    restarted: bool = False  # its launcher has started it again
    asked_to_stop: bool = False


@dataclass(frozen=True, slots=True)
class HostReading:
    monotonic_seconds: float
    cpu_count: Reading = UNREAD
    cpu_seconds_total: Mapping[str, float] = field(default_factory=dict)  # by mode
    memory_total_bytes: Reading = UNREAD
    memory_available_bytes: Reading = UNREAD
    swap_total_bytes: Reading = UNREAD
    swap_used_bytes: Reading = UNREAD
    swap_in_bytes_total: Reading = UNREAD
    swap_out_bytes_total: Reading = UNREAD
    major_faults_total: Reading = UNREAD
    written_back_bytes_total: Reading = UNREAD
    oom_kills_total: Reading = UNREAD
    pressure_seconds_total: Mapping[str, float] = field(default_factory=dict)  # by resource
    file_refault_bytes_total: Reading = UNREAD


@dataclass(frozen=True, slots=True)
class GpuProcess:
    pid: int
    memory_bytes: Reading = UNREAD
    utilization_ratio: Reading = UNREAD


@dataclass(frozen=True, slots=True)
class GpuReading:
    index: int
    uuid: str
    name: str = ""
    answered: bool = True
    fault: str = ""  # NVML's word that the GPU is lost or needs a reset
    utilization_ratio: Reading = UNREAD
    memory_utilization_ratio: Reading = UNREAD
    memory_used_bytes: Reading = UNREAD
    memory_total_bytes: Reading = UNREAD
    power_watts: Reading = UNREAD
    power_limit_watts: Reading = UNREAD
    temperature_celsius: Reading = UNREAD
    sm_clock_hertz: Reading = UNREAD
    memory_clock_hertz: Reading = UNREAD
    uncorrected_ecc_errors_total: Reading = UNREAD
    throttled: Mapping[str, bool] = field(default_factory=dict)  # by reason
    processes: tuple[GpuProcess, ...] | Missing = UNREAD
    xids: tuple[int, ...] = ()  # since the last frame


@dataclass(frozen=True, slots=True)
class SourceHealth:
    name: str
    problem: str = ""  # empty while it works
    poll_seconds: Reading = UNREAD


@dataclass(frozen=True, slots=True)
class ReaderTotals:
    events: int = 0
    damaged_records: int = 0
    older_files: int = 0  # found, but not followed
    dropped: Mapping[str, int] = field(default_factory=dict)  # by the cap that left them out
    hidden_processes: int = 0  # other users' Pythons, whose logs cannot be looked for


class Unread(NamedTuple):
    """A Python that has loaded a framework and works, but shows no progress that we can read."""

    pid: int
    name: str
    output: str  # where it goes, if that cannot be read


@dataclass(frozen=True, slots=True)
class Frame:
    wall_time: float
    monotonic_seconds: float
    hostname: str
    boot_id: str = ""
    runs: tuple[RunReading, ...] = ()
    jobs: tuple[JobReading, ...] | Missing = ()
    exits: tuple[Exit, ...] = ()
    host: HostReading | Missing = UNREAD
    gpus: tuple[GpuReading, ...] | Missing = UNREAD
    sources: tuple[SourceHealth, ...] = ()
    totals: ReaderTotals = ReaderTotals()
    unread: tuple[Unread, ...] = ()
    dumps: tuple[Dump, ...] = ()  # these two answer the requests of earlier ticks
    profiles: tuple[Profile, ...] = ()
