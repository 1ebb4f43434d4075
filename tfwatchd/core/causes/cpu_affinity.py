"""The job's workers are pinned to fewer CPUs than they need."""

import math

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame.missing import (
    at_least,
    known,
    known_or,
)
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import number

MAX_PINNED_CPUS = 2


def explain(case: Case) -> Explanation | None:
    now = case.usage.now
    host = case.frame.known_host
    cpus = known(case.usage.reading.worker_cpus)
    queued = known_or(now.run_queue_cores, 0)
    if cpus is None or cpus > MAX_PINNED_CPUS or not at_least(host.cpu_count, 2 * cpus):
        return None
    # It fills those CPUs itself. If others do, they are the cause.
    if queued < 0.9 * cpus or not at_least(now.cpu_cores, 0.55 * cpus):
        return None
    # As with a neighbour, the queue must explain more of a fall than would be left with free CPUs.
    kept = known_or(case.run.pace_ratio(case.slow_segments), 1)
    if (1 + queued / cpus) * math.sqrt(kept) <= 1:
        return None
    free = case.fitting("taskset", pytorch="os.sched_setaffinity in worker_init_fn")
    return Explanation(
        "cpu_affinity",
        because="it is pinned to too few CPUs",
        figures=f"its workers may use {cpus} of {host.cpu_count} CPUs, and {number(queued)} threads wait for one",
        remedy=f"Allow it more CPUs with {free}, --cpus-per-task on srun, or -bind-to none on mpirun.",
    )
