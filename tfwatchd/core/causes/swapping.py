"""The job reads its own memory back from swap."""

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame.missing import (
    at_least,
    known,
    known_or,
)
from tfwatchd.core.history import queues
from tfwatchd.core.judge import bottlenecks
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import number, size


def explain(case: Case) -> Explanation | None:
    usage = case.usage
    if not bottlenecks.swaps(usage):
        return None
    job = usage.reading
    now = usage.now
    faults = known_or(now.major_faults_per_second, 0)
    swap_in = known_or(now.swap_in_bytes_per_second, 0)
    swapped = known_or(job.swap_bytes, 0)
    bound, more = memory_bound(case)
    figures = f"it has {number(faults)} major page faults/s and reads {size(swap_in)}/s back from swap"
    figures += f" ({size(swapped)} is in swap{bound})"
    if queue := queues.largest(case.run.progress, swapped + known_or(job.anonymous_bytes, 0)):
        figures += f"; {queue}"
    return Explanation("swapping", "it is swapping", figures, remedy(case, more))


def memory_bound(case: Case) -> tuple[str, str]:
    """The limit that binds, as the end of a list of figures, and how to lift it."""
    host = case.frame.known_host
    limit = known(case.job.reading.known_cgroup.memory_limit_bytes)
    if limit is not None and at_least(host.memory_total_bytes, limit):
        return f", memory limit {size(limit)}", "raise the job's memory limit"
    available = known(host.memory_available_bytes)
    bound = "" if available is None else f", {size(available)} available on the host"
    return bound, "free memory on the host"


def remedy(case: Case, more: str) -> str:
    less = case.fitting(
        "Shrink the shuffle buffer or the cache, run fewer workers",
        tf1="Lower min_after_dequeue and capacity, shuffle file names instead of records",
        tensorflow="Shrink shuffle(), shuffle before decoding, give cache() a file",
        pytorch="Lower num_workers or prefetch_factor, keep arrays instead of Python lists in the data set",
    )
    return f"{less}, or {more}."
