"""The job's readers spend their time waiting for a disk or a mount."""

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame.missing import Missing, at_least, known
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import size

MIN_WAIT_RATIO = 0.5
# A few looks are a rough measure. With the cgroup's exact one, they need only show that the wait is this job's.
MIN_OWN_RATIO = 0.2


def explain(case: Case) -> Explanation | None:
    now = case.now
    if now is None or isinstance(now.storage_wait_ratio, Missing):
        return None
    if now.storage_wait_ratio < (MIN_OWN_RATIO if at_least(now.io_pressure_ratio, MIN_WAIT_RATIO) else MIN_WAIT_RATIO):
        return None
    # Mapped files show only as disk reads, and network mounts only as read calls.
    read = max(known(now.disk_read_bytes_per_second) or 0, known(now.read_bytes_per_second) or 0)
    # With no bytes moving the storage has hung, and with more written than read it is a checkpoint.
    if read <= (known(now.written_bytes_per_second) or 0):
        return None
    return Explanation(
        "slow_storage",
        because="its storage is slow",
        figures=f"a thread was waiting for storage in {now.storage_wait_ratio:.0%} of looks, reading {size(read)}/s",
        remedy="Copy the data to a local SSD, pack small files into shards (TFRecord, tar), or read files in parallel.",
    )
