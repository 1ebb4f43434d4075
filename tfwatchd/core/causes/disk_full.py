"""The file system under the run has no room left."""

from tfwatchd.core.causes.explanation import Explanation, of_reason
from tfwatchd.core.frame import Reason
from tfwatchd.core.frame.missing import known
from tfwatchd.core.history.runs import Run
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import size

FULL_BYTES = 1 << 20
REMEDY = "Free space there: keep fewer checkpoints, and log fewer images."


def figures(run: Run) -> str:
    """Empty unless it is full."""
    disk = known(run.disk)
    if disk and disk.total_inodes and not disk.free_inodes:
        return f"all {disk.total_inodes:,.0f} inodes of its file system are in use"
    if disk and disk.free_bytes < FULL_BYTES:
        return f"its file system has {size(disk.free_bytes)} of {size(disk.total_bytes)} free"
    return ""


def explain(case: Case) -> Explanation | None:
    found = figures(case.run)
    return of_reason("disk_full", Reason.DISK_FULL, found, REMEDY) if found else None
