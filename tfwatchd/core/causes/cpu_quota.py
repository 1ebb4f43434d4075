"""The job wants more CPU than its quota allows."""

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame.missing import Missing
from tfwatchd.core.judge import bottlenecks
from tfwatchd.core.judge.case import Case


def explain(case: Case) -> Explanation | None:
    usage = case.usage
    throttled = usage.now.throttled_ratio
    quota = usage.reading.known_cgroup.cpu_quota_cores
    if isinstance(quota, Missing) or not bottlenecks.is_throttled(usage):
        return None
    fit = case.fitting(
        "in its loader and its math libraries",
        tensorflow="tf.config.threading",
        pytorch="num_workers and OMP_NUM_THREADS",
    )
    return Explanation(
        "cpu_quota",
        because="its CPU quota is used up",
        figures=f"it is throttled in {throttled:.0%} of periods, with a quota of {quota:g} cores",
        remedy=f"Raise the CPU limit, or use fewer threads ({fit}).",
    )
