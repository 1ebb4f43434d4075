"""What the judge concluded of a job, and all that it remembers."""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from tfwatchd.core.incidents import Alert
from tfwatchd.core.judge.check import Checks


class Phase(StrEnum):
    """These names are public."""

    STARTING = "starting"
    TRAINING = "training"
    INPUT_BOUND = "input_bound"
    SLOW = "slow"
    OTHER_WORK = "other_work"
    WAITING = "waiting"
    BLOCKED = "blocked"
    POLLING = "polling"
    SPINNING = "spinning"
    SUSPENDED = "suspended"
    EXITING = "exiting"


# One timer runs on through the phases of each group.
IDLE = frozenset({Phase.WAITING, Phase.BLOCKED, Phase.POLLING, Phase.SPINNING, Phase.SUSPENDED, Phase.EXITING})
DEGRADED = frozenset({Phase.INPUT_BOUND, Phase.SLOW})
OTHER_HOSTS = "other hosts"


class Timeout(NamedTuple):
    """For how long a job may stay in its phase before an alert."""

    seconds: float
    reason: str = ""
    waits_for: str = ""
    doubt: str = ""  # what is not certain, which makes the alert a warning

    @property
    def is_for_other_hosts(self) -> bool:
        return self.waits_for == OTHER_HOSTS


def never(reason: str, waits_for: str = "") -> Timeout:
    return Timeout(math.inf, reason, waits_for)


class RuleMatch(NamedTuple):
    timeout: Timeout
    window_seconds: float = 0  # that it was seen in, with which its timer starts
    logged_seconds: float = 0  # for which the log has shown it


class Pause(NamedTuple):
    seconds: float
    ended_monotonic_seconds: float
    habit_until_monotonic_seconds: float
    was_for_other_hosts: bool = False


@dataclass(frozen=True, slots=True)
class Verdict:
    phase: Phase = Phase.STARTING
    seconds: float = 0  # in this phase's group
    watched_seconds: float = 0  # the clock of the timers, which stands while the host is paused
    silent_seconds: float = 0  # of work since the last step arrived
    unwell_monotonic_seconds: float = -math.inf
    alert: Alert | None = None
    changed_monotonic_seconds: float = -math.inf  # when that began, or the last one ended
    load_fell: bool = False  # when it began, so the load's return shows that it is over
    pauses: tuple[Pause, ...] = ()
    pause_is_explained: bool = False  # the present pause
    updates_baseline: bool = True
    accepts_slower_rate: bool = False
    timeout: Timeout = Timeout(math.inf)  # noqa: RUF009
    rule: int | None = None
    step: int | None = None  # the last that was seen
    pause_in_step_seconds: float = 0  # the longest since then
    step_pause_seconds: float = 0  # the longest, if each step so far had one
    checks: Checks = field(default_factory=Checks, compare=False)

    @property
    def idle_seconds(self) -> float:
        return self.seconds if self.phase in IDLE else 0

    @property
    def slow_seconds(self) -> float:
        return self.seconds if self.phase in DEGRADED else 0

    @property
    def next_alert(self) -> Alert:
        return {Phase.INPUT_BOUND: Alert.STARVED, Phase.SLOW: Alert.SLOW}.get(self.phase, Alert.STALLED)
