"""The data set no longer fits the page cache, so the job reads again what was just evicted."""

from tfwatchd.core.causes import swapping
from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame.missing import (
    known_or,
    ratio,
)
from tfwatchd.core.judge import bottlenecks
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import size

# A first pass has no refaults at all.
MIN_REFAULT_RATIO = 0.5


def explain(case: Case) -> Explanation | None:
    now = case.usage.now
    read = known_or(now.disk_read_bytes_per_second, 0)
    share = known_or(ratio(now.file_refault_bytes_per_second, read), 0)
    if share < MIN_REFAULT_RATIO or not bottlenecks.waits_for_storage(case.usage):
        return None
    bound, more = swapping.memory_bound(case)
    return Explanation(
        "cache_thrash",
        because="its data no longer fits in the page cache",
        figures=f"it reads {size(read)}/s from disk, {min(1, share):.0%} of which was in the cache before{bound}",
        remedy=f"Shrink the samples, read them in sequential shards or from an SSD, or {more}.",
    )
