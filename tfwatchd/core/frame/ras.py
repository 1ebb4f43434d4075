"""What NCCL's RAS, which knows all of a job's ranks, says of the ones that the others wait for."""

import math
from dataclasses import dataclass, field

from tfwatchd.core.frame.missing import UNREAD, Missing


@dataclass(frozen=True, slots=True)
class Laggard:
    """A process that has launched fewer collectives than others, or does not answer."""

    rank: int  # in its largest communicator, since each numbers its own
    size: int  # of that communicator
    host: str
    pid: int
    launched_total: int | None  # collectives; None if it does not answer
    is_dead: bool = field(default=False, compare=False)  # NCCL says so once it has been silent for a minute


@dataclass(frozen=True, slots=True)
class Lag:
    first: Laggard | None = None
    count: int = 0  # of such processes


@dataclass(frozen=True, slots=True)
class RasAnswer:
    job_key: str = ""
    monotonic_seconds: float = -math.inf
    lag: Lag | Missing = UNREAD
