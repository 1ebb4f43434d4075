"""The data set no longer fits the page cache, so the job reads again what was just evicted."""

from tfwatchd.core.causes import slow_storage, swapping
from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame.missing import Missing, at_least, ratio
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import size

# A first pass has no refaults at all.
MIN_REFAULT_RATIO = 0.5


def explain(case: Case) -> Explanation | None:
    if case.now is None or slow_storage.explain(case) is None:
        return None
    refaults = case.now.file_refault_bytes_per_second
    read = case.now.disk_read_bytes_per_second
    if (
        isinstance(refaults, Missing)
        or isinstance(read, Missing)
        or not at_least(ratio(refaults, read), MIN_REFAULT_RATIO)
    ):
        return None
    bound, more = swapping.memory_bound(case)
    return Explanation(
        "cache_thrash",
        because="its data no longer fits in the page cache",
        figures=f"it reads {size(read)}/s from disk, {min(1, refaults / read):.0%} of it evicted earlier{bound}",
        remedy=f"Shrink the samples, read them in sequential shards or from an SSD, or {more}.",
    )
