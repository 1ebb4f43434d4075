"""Which jobs' processes may be read less often. Their logs and GPUs never are, and counters miss nothing between."""

from tfwatchd.core import tuning
from tfwatchd.core.frame.missing import at_least, known
from tfwatchd.core.history import activity
from tfwatchd.core.incidents import Alert
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.verdict import Phase
from tfwatchd.core.judge.vitals import Vitals

# Every fifth tick, by default.
MAX_SECONDS = 13


def seconds(case: Case) -> float:
    """How old its last reading may get."""
    job, verdict, limits, usual = case.job, case.verdict, case.thresholds, case.run.baseline.level
    # A stalled job's threads have nothing new to tell, and a large job has thousands.
    if verdict.alert is Alert.STALLED and verdict.idle_seconds:
        return limits.stall_seconds / 2
    is_well = verdict.phase is Phase.TRAINING and not (
        verdict.alert or case.slow_segments or case.run.deleted or case.is_overdue
    )
    if job is None or usual is None or not is_well or job.watched_seconds < limits.stall_seconds:
        return 0
    for now in job.samples[-2:] if job.is_fresh else ():
        vitals = Vitals(job.reading, [now], usual)
        if not (
            at_least(vitals.load, tuning.USUAL_RATIO)
            and tuning.USUAL_RATIO <= (known(vitals.share("cpu_cores")) or 0) <= 1 / tuning.USUAL_RATIO
        ):
            return 0
    for now in (*job.samples[-1:], *job.gpu_looks):
        load = Vitals(job.reading, [now], usual).gpu_load
        if (
            (load is not None and load < tuning.USUAL_RATIO)
            or activity.spinning_gpus(now, usual)
            or any(now.gpu_held_down_ratio.values())
        ):
            return 0
    return min(MAX_SECONDS, 1.3 * case.shortest_seconds)


def may_skip(case: Case) -> bool:
    """With no new reading of its processes, only its log could change the verdict on a job that is well."""
    return (
        case.job is not None and case.verdict.phase is Phase.TRAINING and not (case.verdict.alert or case.slow_segments)
    )
