"""All that the rules may look at for one job, or for one run whose job is out of sight."""

import math
from dataclasses import dataclass
from functools import cached_property

from tfwatchd.core import rest
from tfwatchd.core.activity import Activity
from tfwatchd.core.frame import Frame
from tfwatchd.core.jobs import Job
from tfwatchd.core.missing import Missing, Reading
from tfwatchd.core.runs import Run
from tfwatchd.core.thresholds import Thresholds


@dataclass(frozen=True)
class Case:
    subject: str
    run: Run
    job: Job | None
    frame: Frame
    thresholds: Thresholds
    advanced_monotonic_seconds: float  # in any of the job's runs
    arrived_monotonic_seconds: float

    @property
    def started_wall_time(self) -> float:
        """What was logged before this is an earlier job's."""
        return self.job.reading.started_wall_time if self.job else -math.inf

    @property
    def usual(self) -> Activity | None:
        return self.run.baseline.level or (self.job.gpu_level if self.job else None)

    @cached_property
    def now(self) -> Activity | None:
        """Shorter than any rule's window, so that it lies wholly inside the trouble."""
        seconds = 0.75 * min(self.thresholds.stall_seconds, self.thresholds.slow_seconds)
        return self.job.recent(seconds) if self.job else None

    @cached_property
    def trainer_ratio(self) -> Reading:
        if self.job is None or self.now is None:
            return Missing("the job's processes are out of sight")
        return rest.trainer_ratio(self.now, self.usual, self.job.reading)


@dataclass(frozen=True, slots=True)
class Explanation:
    cause: str
    because: str  # ends the summary
    figures: str
    remedy: str
