"""One job's account, as it is stored and shown. These names are public."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from tfwatchd.core.frame import Reason


class Share(StrEnum):
    TRAINING = "training"
    STARTUP = "startup"
    OTHER_WORK = "other_work"  # evaluating, saving and compiling
    INPUT_WAIT = "input_wait"
    SLOWED = "slowed"
    STALLED = "stalled"
    IDLE = "idle"
    DIVERGED = "diverged"
    REPEATED = "repeated"  # steps that were made again after a restart
    UNKNOWN = "unknown"


LOST = frozenset({Share.INPUT_WAIT, Share.SLOWED, Share.STALLED, Share.IDLE, Share.DIVERGED, Share.REPEATED})


class Outcome(StrEnum):
    RUNNING = "running"
    FINISHED = "finished"
    DIVERGED = "diverged"  # it ended by itself, with a loss that is not finite
    DIED = "died"
    STALLED = "stalled"  # it was ended while it hung
    STOPPED = "stopped"
    UNKNOWN = "unknown"


class Sums(NamedTuple):
    """Of a part of a job's time."""

    seconds_by_share: Mapping[str, float]
    gpu_seconds_by_share: Mapping[str, float]
    lost_seconds: Mapping[str, float]
    lost_gpu_seconds: Mapping[str, float]

    @property
    def seconds(self) -> float:
        return sum(self.seconds_by_share.values())


@dataclass(frozen=True, slots=True)
class Account:
    id: str
    name: str
    run: str
    user: str
    pid: int
    started: float
    seen: float  # all of its time until then is accounted for
    ended: float | None = None
    outcome: Outcome = Outcome.RUNNING
    slurm_job: str = ""
    step: int | None = None
    gpu_seconds: float = 0
    lost_gpu_seconds: Mapping[str, float] = field(default_factory=dict)  # by cause; with none, by share
    lost_seconds: Mapping[str, float] = field(default_factory=dict, kw_only=True)  # the same, on the clock
    parts: tuple[Sums, ...] = field(default=(), kw_only=True)  # oldest first
    command_digest: str = field(default="", kw_only=True)
    group: str = field(default="", kw_only=True)  # of a job that spans hosts
    log_name: str = field(default="", kw_only=True)
    restarter_key: str = field(default="", kw_only=True)  # of the `exec` or launcher that may start it again
    gpu_seconds_by_share: Mapping[str, float] = field(default_factory=dict)
    seconds_by_share: Mapping[str, float] = field(default_factory=dict)
    kept_by_exec: bool = False
    # Known once it has ended:
    reason: Reason | None = None
    total_steps: int | None = None
    unit: str = "step"
    loss: float | None = None  # the last, if it was finite
    not_finite_step: int | None = None  # from which it was not
    checkpoint: str = ""  # the newest that was seen
    checkpoint_step: int | None = None
    unsaved_seconds: float = 0

    @property
    def job_key(self) -> str:
        """Its id begins with that of the boot."""
        return self.id.partition("-")[2]
