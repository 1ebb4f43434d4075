"""All that the engine carries from one frame to the next."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tfwatchd.core.alerts.deaths import Death
from tfwatchd.core.alerts.gpu_fault import GpuHealth
from tfwatchd.core.alerts.gpu_time_lost import Loss
from tfwatchd.core.frame import Error
from tfwatchd.core.history.jobs import Job
from tfwatchd.core.history.runs import Run
from tfwatchd.core.incidents import Incident
from tfwatchd.core.judge.verdict import Verdict


@dataclass(frozen=True, slots=True)
class State:
    runs: Mapping[str, Run] = field(default_factory=dict)  # by path, with all that any job has logged there
    jobs: Mapping[str, Job] = field(default_factory=dict)
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)  # by job key; one with no processes has its run's
    gpus: Mapping[str, GpuHealth] = field(default_factory=dict)
    sources_worked: Mapping[str, float] = field(default_factory=dict)
    incidents: Mapping[str, Incident] = field(default_factory=dict)
    deaths: Mapping[str, Death] = field(default_factory=dict)
    lost_gpu_seconds: tuple[Loss, ...] = ()
    unseen_since_restart: frozenset[str] = frozenset()  # jobs and runs that the sources have yet to find again
    unseen_until_monotonic_seconds: float = 0
    errors: Mapping[Error, float] = field(default_factory=dict)
