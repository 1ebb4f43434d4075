"""The job's readers spend their time waiting for a disk or a mount."""

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.judge import bottlenecks
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import size


def explain(case: Case) -> Explanation | None:
    if not bottlenecks.waits_for_storage(case.usage):
        return None
    now = case.usage.now
    read = case.usage.now.any_read_bytes_per_second
    return Explanation(
        "slow_storage",
        because="its storage is slow",
        figures=f"a thread was waiting for storage in {now.storage_wait_ratio:.0%} of samples, reading {size(read)}/s",
        remedy="Copy the data to a local SSD, pack small files into shards (TFRecord, tar), or read files in parallel.",
    )
