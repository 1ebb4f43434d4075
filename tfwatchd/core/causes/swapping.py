"""The job reads its own memory back from swap."""

from tfwatchd.core.case import Case, Explanation
from tfwatchd.core.missing import Missing, at_least, known
from tfwatchd.core.text import number, size

# Each fault costs a disk access, so tens a second are enough on a slow disk.
MIN_FAULTS_PER_SECOND = 20
MIN_SWAP_IN_BYTES_PER_SECOND = 64 * 1024
MIN_SWAPPED_BYTES = 8 << 20
PAGE_BYTES = 4096


def explain(case: Case) -> Explanation | None:
    if case.job is None or case.now is None:
        return None
    job = case.job.reading
    faults, swap_in, swapped = case.now.major_faults_per_second, case.now.swap_in_bytes_per_second, job.swap_bytes
    if isinstance(faults, Missing) or isinstance(swap_in, Missing) or isinstance(swapped, Missing):
        return None
    # All three are needed: mapped files fault too, the swap-in may be a neighbour's, and occupied swap costs nothing.
    enough_swap_in = max(MIN_SWAP_IN_BYTES_PER_SECOND, faults * PAGE_BYTES / 4)
    if faults < MIN_FAULTS_PER_SECOND or swap_in < enough_swap_in or swapped < MIN_SWAPPED_BYTES:
        return None
    cgroup, host = known(job.cgroup), known(case.frame.host)
    limit = known(cgroup.memory_limit_bytes) if cgroup else None
    available = known(host.memory_available_bytes) if host else None
    if limit is not None and host and at_least(host.memory_total_bytes, limit):
        bound, more = f", memory limit {size(limit)}", "raise the job's memory limit"
    else:
        bound = "" if available is None else f", {size(available)} available on the host"
        more = "free memory on the host"
    return Explanation(
        "swapping",
        because="it is swapping",
        figures=f"it takes {number(faults)} major faults/s and reads {size(swap_in)}/s back from swap"
        f" ({size(swapped)} out{bound})",
        remedy=f"Shrink the shuffle buffer (shuffle(), min_after_dequeue) or the cache, run fewer workers, or {more}.",
    )
