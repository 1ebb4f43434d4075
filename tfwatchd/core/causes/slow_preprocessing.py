"""The loaders are flat out, and still cannot keep up. The causes that refuse them a CPU are asked first."""

from tfwatchd.core.causes import cpu_contention
from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.judge import bottlenecks
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import number


def explain(case: Case) -> Explanation | None:
    usage = case.usage
    if not (loading := bottlenecks.loading_cores(case)):
        return None
    figures = f"its loading is always busy on {number(loading)} cores"
    if crowded := cpu_contention.figures(case):
        figures += f"; {crowded}, but free cores would not be enough"
    remedy = case.fitting(
        "Preprocess in parallel and ahead of the step",
        tf1="Give the queue more threads (num_threads)",
        tensorflow="Map with num_parallel_calls=AUTOTUNE, then prefetch",
        pytorch="Raise num_workers" if usage.reading.loader_pids else "Load in workers (num_workers)",
    )
    return Explanation(
        "slow_preprocessing",
        because="its preprocessing cannot keep up",
        figures=figures,
        remedy=f"{remedy}, or preprocess once and cache the result.",
    )
