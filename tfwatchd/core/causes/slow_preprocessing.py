"""The loaders get all the CPU that they ask for, and still cannot keep up."""

from tfwatchd.core import inputs, rest
from tfwatchd.core.case import Case, Explanation
from tfwatchd.core.missing import Missing, at_least, known
from tfwatchd.core.rest import FLAT_OUT_CORES
from tfwatchd.core.text import number

MAX_THROTTLED_RATIO = 0.5
MAX_NEIGHBOUR_RATIO = 0.6


def explain(case: Case) -> Explanation | None:
    now = case.now
    if now is None or isinstance(now.cpu_cores, Missing):
        return None
    queued = known(now.run_queue_cores) or 0
    crowded = at_least(now.neighbour_cpu_ratio, MAX_NEIGHBOUR_RATIO) and queued > now.cpu_cores
    if crowded or at_least(now.throttled_ratio, MAX_THROTTLED_RATIO):
        return None
    # Without a GPU, training takes its own share of the cores, and that shrinks with the rate.
    training = 0.0
    if case.usual and not rest.working_gpus(now, case.usual):
        training = (known(case.usual.cpu_cores) or 0) * min(0.5, known(case.trainer_ratio) or 0)
    elif not case.usual and not now.gpu_utilization_ratio:
        # With nothing to compare, it shows in the threads: those that wait for input are far from flat out.
        training = sum(cores for cores in now.thread_cpu_cores.values() if cores < FLAT_OUT_CORES / 3)
    loading = now.cpu_cores - training
    # A loader that is ready to run counts as flat out, but only if it also gets to run.
    if loading < FLAT_OUT_CORES / 2 or loading * (1 + queued / now.cpu_cores) < FLAT_OUT_CORES:
        return None
    if inputs.last_queues(case.run.progress):
        remedy = "Give the queue more threads (num_threads), or preprocess once and store the result."
    else:
        remedy = (
            "Preprocess in parallel (tf.data: num_parallel_calls and prefetch; DataLoader: num_workers),"
            " or preprocess once and cache the result."
        )
    return Explanation(
        "slow_preprocessing",
        because="its preprocessing cannot keep up",
        figures=f"its loaders are flat out on {number(loading)} cores",
        remedy=remedy,
    )
