"""The job's workers are pinned to fewer CPUs than they need."""

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame.missing import Missing, at_least, known
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import number

MAX_PINNED_CPUS = 2


def explain(case: Case) -> Explanation | None:
    if case.usage is None or (host := known(case.frame.host)) is None:
        return None
    job = case.usage.reading
    cores = case.window.cpu_cores
    queued = case.window.run_queue_cores
    cpus = job.worker_cpus
    if isinstance(cpus, Missing) or isinstance(cores, Missing) or isinstance(queued, Missing):
        return None
    if cpus > MAX_PINNED_CPUS or not at_least(host.cpu_count, 2 * cpus):
        return None
    # It fills those CPUs itself. If others do, they are the cause.
    if cores < 0.55 * cpus or queued < 0.9 * cpus:
        return None
    free = case.fitting("taskset", pytorch="os.sched_setaffinity in worker_init_fn")
    return Explanation(
        "cpu_affinity",
        because="it is pinned to too few CPUs",
        figures=f"its workers may use {cpus} of {host.cpu_count} CPUs, and {number(queued)} threads wait for one",
        remedy=f"Free them: {free}, --cpus-per-task on srun, or -bind-to none on mpirun.",
    )
