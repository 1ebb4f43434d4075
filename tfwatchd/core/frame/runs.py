"""What logs gained, and what is known of their runs."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from tfwatchd.core.frame.missing import UNREAD, Missing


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
    counts_epochs: bool = False  # its log gives an epoch in place of a step
    moving_target: bool = False  # it is from a GAN or from reinforcement learning, whose losses rise by design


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
    total_steps: int | None = None  # over all epochs, if its log tells

    @property
    def last(self) -> Point:
        return self.points[-1]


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
