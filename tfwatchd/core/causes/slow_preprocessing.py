"""The loaders are flat out, and still cannot keep up. The causes that refuse them a CPU are asked first."""

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame.missing import Missing, known
from tfwatchd.core.judge import rest
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.rest import FLAT_OUT_CORES
from tfwatchd.core.text import number


def explain(case: Case) -> Explanation | None:
    now = case.now
    if now is None or isinstance(now.cpu_cores, Missing):
        return None
    queued = known(now.run_queue_cores) or 0
    # Without a GPU, training takes its own share of the cores, and that shrinks with the rate.
    training = 0.0
    if case.job and case.job.reading.loader_pids:
        training = now.cpu_cores - (known(now.child_cpu_cores) or 0)
    elif case.usual and not rest.working_gpus(now, case.usual):
        training = (known(case.usual.cpu_cores) or 0) * min(0.5, known(case.trainer_ratio) or 0)
    elif not case.usual and not now.gpu_utilization_ratio:
        # With nothing to compare, it shows in the threads: those that wait for input are far from flat out.
        training = sum(cores for cores in now.thread_cpu_cores.values() if cores < FLAT_OUT_CORES / 3)
    loading = now.cpu_cores - training
    # A loader that is ready to run counts as flat out, but only if it also gets to run.
    if loading < FLAT_OUT_CORES / 2 or loading * (1 + queued / now.cpu_cores) < FLAT_OUT_CORES:
        return None
    remedy = case.fitting(
        "Preprocess in parallel and ahead of the step",
        tf1="Give the queue more threads (num_threads)",
        tensorflow="Map with num_parallel_calls=AUTOTUNE, then prefetch",
        pytorch="Raise num_workers" if case.job and case.job.reading.loader_pids else "",
    )
    return Explanation(
        "slow_preprocessing",
        because="its preprocessing cannot keep up",
        figures=f"its loaders are flat out on {number(loading)} cores",
        remedy=f"{remedy}, or preprocess once and cache the result.",
    )
