"""The loaders are flat out, and still cannot keep up. The causes that refuse them a CPU are asked first."""

from tfwatchd.core import tuning
from tfwatchd.core.causes import cpu_contention
from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame.missing import at_least, known_or
from tfwatchd.core.judge import bottlenecks, check
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import number


def explain(case: Case) -> Explanation | None:
    usage = case.usage
    if not (loading := bottlenecks.loading_cores(case)) or _may_only_spin(case, loading):
        return None
    figures = f"loading its data keeps {number(loading)} cores busy"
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


def _may_only_spin(case: Case, loading_cores: float) -> bool:
    """CUDA spins while it waits. So a main thread that is always flat out is loading only if stacks show that."""
    usage = case.usage
    if usage.reading.loader_pids or case.checks.met(check.SAMPLED_WAIT):
        return False
    always_spins = usage.works_on_a_gpu and at_least(usage.usual.main_cpu_cores, tuning.FLAT_OUT_CORES)
    other_cores = loading_cores - known_or(usage.now.main_cpu_cores, 0)
    return always_spins and other_cores < tuning.FLAT_OUT_CORES / 2
