"""What stacks show of a job. A place in the code is only a hash here, so recordings hold no code."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple

from tfwatchd.core.frame.missing import UNREAD, Reading

COMPILING_RATIO = 0.03


class StackActivity(StrEnum):
    """A process's activity. These names are public."""

    TRAINING = "training"
    INPUT_WAIT = "input_wait"
    LOADING = "loading"
    COLLECTIVE = "collective"
    GPU_WAIT = "gpu_wait"
    EVALUATING = "evaluating"
    SAVING = "saving"
    COMPILING = "compiling"
    NETWORK = "network"
    LOCK = "lock"
    OUTPUT = "output"
    SLEEPING = "sleeping"
    EXITING = "exiting"
    IDLE = "idle"  # a worker or a helper with no task
    OTHER = "other"
    UNKNOWN = "unknown"


class Blocker(StrEnum):
    """What the kernel has a thread wait for."""

    NOTHING = ""
    FILE = "file"
    SOCKET = "socket"
    FILE_LOCK = "file_lock"
    FULL_PIPE = "full_pipe"


@dataclass(frozen=True, slots=True)
class StackLocation:
    """Where one process is: its main thread, or the thread that the main thread waits for."""

    pid: int
    top: int  # the pid of its rank, or of the job's lead
    doing: StackActivity = StackActivity.UNKNOWN
    within: StackActivity = StackActivity.UNKNOWN  # the work that this is part of
    blocker: Blocker = Blocker.NOTHING
    stack: str = ""  # a hash; empty unless two samples agreed
    rank: int | None = None
    worker: int | None = None  # of a DataLoader
    other_pid: int | None = None  # that holds the lock, or should read the pipe
    other_program: str = ""
    in_thread: bool = False
    is_alone: bool = False  # it has no other thread that runs the job's code
    in_own_code: bool = False  # and not in a framework's, which may wait for other ranks
    awaits_a_rank: bool = False  # by the text of its line

    @property
    def key(self) -> str:
        """By which the daemon finds its words."""
        return f"{self.pid}:{self.stack}"


@dataclass(frozen=True, slots=True)
class Dump:
    job_key: str
    monotonic_seconds: float  # when it began
    places: tuple[StackLocation, ...] = ()
    problem: str = ""  # why no stack could be read; the kernel's view is still there
    is_draft: bool = False  # only the kernel's view, with the stacks to follow


@dataclass(frozen=True, slots=True)
class Profile:
    """A burst of samples of one rank."""

    job_key: str
    monotonic_seconds: float
    pid: int
    shares: Mapping[StackActivity, float] = field(default_factory=dict)
    input_wait_ratio: Reading = UNREAD
    hot_key: str = ""  # of the function that takes most of the time
    hot_ratio: float = 0
    hot_in_workers: bool = False
    problem: str = ""
    steady_ratio: float = 0  # the share of its most common stack
    network_ratio: float = 0  # the share in a network library, of the workers' samples if `hot_in_workers`

    @property
    def is_at_other_work(self) -> bool:
        return self.shares.get(StackActivity.EVALUATING, 0) + self.shares.get(StackActivity.SAVING, 0) > 0.5

    @property
    def keeps_compiling(self) -> bool:
        """A healthy loop does none of that, and most of what it costs shows elsewhere."""
        return self.shares.get(StackActivity.COMPILING, 0) >= COMPILING_RATIO


NO_PROFILE = Profile("", -math.inf, 0)


@dataclass(frozen=True, slots=True)
class Stacks:
    """What is remembered of a job's: the last answers, and when they were last asked for."""

    dump: Dump | None = None
    profile: Profile | None = None
    dump_asked: float = -math.inf
    profile_asked: float = -math.inf
    was_slow: bool = False  # at that time
    problem: str = ""

    @property
    def last_profile(self) -> Profile:
        return self.profile or NO_PROFILE

    def with_answers(self, job_key: str, answers: Iterable[Dump | Profile]) -> "Stacks":
        found = self
        for answer in answers:
            if answer.job_key != job_key:
                continue
            if isinstance(answer, Profile):
                found = replace(found, profile=answer, problem=answer.problem)
            elif answer.is_draft:
                found = replace(found, dump=answer)
            else:
                found = replace(found, dump=answer, problem=answer.problem)
        return found


class Request(NamedTuple):
    job_key: str
    pid: int | None = None  # the rank to profile; None for a dump of every process
    seconds: int = 0
    is_routine: bool = False
