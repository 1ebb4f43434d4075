"""A thread waits for storage that has stopped answering."""

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame import Wait
from tfwatchd.core.judge import bottlenecks
from tfwatchd.core.judge.case import Case


def explain(case: Case) -> Explanation | None:
    if not bottlenecks.storage_is_stuck(case.usage):
        return None
    stuck = [thread for thread in case.usage.reading.threads if thread.wait is Wait.STORAGE]
    return Explanation(
        "storage_hang",
        because="its storage does not answer",
        figures=f"{len(stuck)} of its threads wait for storage and no data is read or written",
        remedy=f"Read /proc/{stuck[0].pid}/task/{stuck[0].tid}/stack to find the file system, and restore that mount."
        " Keep data and logs on a local disk.",
    )
