"""A thread waits for storage that has stopped answering."""

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame import Wait
from tfwatchd.core.frame.missing import at_least
from tfwatchd.core.judge.case import Case


def explain(case: Case) -> Explanation | None:
    # Calm means that no bytes move, which tells this from slow storage.
    if case.job is None or case.now is None or not case.job.calm.seconds:
        return None
    stuck = [thread for thread in case.job.reading.threads if thread.wait is Wait.STORAGE]
    if not stuck or not at_least(case.now.storage_wait_ratio, 0.9):
        return None
    return Explanation(
        "storage_hang",
        because="its storage does not answer",
        figures=f"{len(stuck)} of its threads wait for storage and no bytes move",
        remedy=f"See which file system in /proc/{stuck[0].pid}/task/{stuck[0].tid}/stack, and restore that mount."
        " Keep data and logs on a local disk.",
    )
