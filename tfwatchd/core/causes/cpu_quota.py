"""The job wants more CPU than its quota allows."""

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame.missing import Missing, known
from tfwatchd.core.judge.case import Case

# Short bursts throttle a healthy job too, so most periods must be hit.
MIN_THROTTLED_RATIO = 0.5


def explain(case: Case) -> Explanation | None:
    if case.job is None or case.now is None or (cgroup := known(case.job.reading.cgroup)) is None:
        return None
    throttled, quota = case.now.throttled_ratio, cgroup.cpu_quota_cores
    if isinstance(throttled, Missing) or isinstance(quota, Missing) or throttled < MIN_THROTTLED_RATIO:
        return None
    fit = case.fitting(
        "workers and threads", tensorflow="tf.config.threading", pytorch="num_workers and OMP_NUM_THREADS"
    )
    return Explanation(
        "cpu_quota",
        because="its CPU quota is used up",
        figures=f"it is throttled in {throttled:.0%} of periods, with a quota of {quota:g} cores",
        remedy=f"Raise the CPU limit, or fit {fit} to it.",
    )
