"""Which jobs' processes may be read less often. Their logs and GPUs never are, and counters miss nothing between."""

from tfwatchd.core.alerts import dead_log
from tfwatchd.core.frame.missing import at_least, at_most, ratio
from tfwatchd.core.history.activity import Activity
from tfwatchd.core.judge import rest
from tfwatchd.core.judge.case import Case

# Every third tick, by default.
MAX_SECONDS = 7
WINDOW_RATIO = 0.25
USUAL_RATIO = 0.7


def seconds(case: Case) -> float:
    """How old its last reading may get: above 0 only while it works as it did when its log showed it to be well."""
    job, baseline, limits = case.job, case.run.baseline, case.thresholds
    if job is None or not job.samples or (usual := baseline.level) is None or baseline.slow:
        return 0
    if job.watched_seconds < limits.stall_seconds or job.idle_seconds or job.lull.seconds or job.choked.seconds:
        return 0
    if dead_log.known_trouble(case.run):  # its log can no longer speak for it
        return 0
    for now in job.samples[-2:]:
        cores = ratio(now.cpu_cores, usual.cpu_cores)
        trains = at_least(rest.trainer_ratio(now, usual, job.reading), USUAL_RATIO) and _gpus_are_usual(now, usual)
        if not (trains and at_least(cores, USUAL_RATIO) and at_most(cores, 1 / USUAL_RATIO)):
            return 0
    if not all(_gpus_are_usual(look, usual) for look in job.gpu_looks):
        return 0
    return min(MAX_SECONDS, WINDOW_RATIO * min(limits.stall_seconds, limits.slow_seconds))


def while_stalled(case: Case) -> float:
    """Its threads have nothing new to tell, and a large job has thousands. Its log shows when it resumes."""
    return case.thresholds.stall_seconds / 2 if case.job and case.job.idle_seconds else 0


def _gpus_are_usual(now: Activity, usual: Activity) -> bool:
    fell = any(present < USUAL_RATIO * share for share, present in rest.working_gpus(now, usual).values())
    return not (fell or rest.spinning_gpus(now, usual) or any(now.gpu_held_down_ratio.values()))
