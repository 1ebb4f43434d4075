"""Which jobs' processes may be read less often. Their logs and GPUs never are, and counters miss nothing between."""

from tfwatchd.core import tuning
from tfwatchd.core.frame.missing import (
    at_least,
    at_most,
    within,
)
from tfwatchd.core.history import activity
from tfwatchd.core.incidents import Alert
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.usage import Usage
from tfwatchd.core.judge.verdict import Phase

# Every fifth tick, by default.
MAX_SECONDS = 13


def seconds(case: Case) -> float:
    """How old its last reading may get."""
    job = case.job
    verdict = case.verdict
    limits = case.thresholds
    usual = case.run.baseline.level
    # A stalled job's threads have nothing new to tell, and a large job has thousands.
    if verdict.alert is Alert.STALLED and verdict.idle_seconds:
        return limits.stall_seconds / 2
    is_watched = job.watched_seconds >= limits.stall_seconds
    if usual is None or not (is_watched and _is_well(case)) or case.run.deleted or case.is_overdue:
        return 0
    if job.is_fresh and not all(_load_is_usual(Usage(job.reading, [sample], usual)) for sample in job.samples[-2:]):
        return 0
    if any(_gpus_are_unusual(Usage(job.reading, [look], usual)) for look in (*job.samples[-1:], *job.gpu_looks)):
        return 0
    return min(MAX_SECONDS, 1.3 * case.shortest_seconds)


def _load_is_usual(usage: Usage) -> bool:
    is_as_busy = within(usage.share("cpu_cores"), tuning.USUAL_RATIO, 1 / tuning.USUAL_RATIO)
    return is_as_busy and at_least(usage.load, tuning.USUAL_RATIO)


def _gpus_are_unusual(usage: Usage) -> bool:
    if at_most(usage.gpu_load, tuning.USUAL_RATIO):
        return True
    return bool(activity.spinning_gpus(usage.now, usage.usual)) or any(usage.now.gpu_held_down_ratio.values())


def may_skip(case: Case) -> bool:
    """With no new reading of its processes, only its log could change the verdict on a job that is well."""
    return _is_well(case) and not case.job.is_fresh


def _is_well(case: Case) -> bool:
    return case.verdict.phase is Phase.TRAINING and not (case.verdict.alert or case.slow_segments)
