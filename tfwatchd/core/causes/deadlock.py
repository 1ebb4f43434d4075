"""Every thread waits for another, or for something that does not come."""

from tfwatchd.core.activity import main_wait
from tfwatchd.core.case import Case
from tfwatchd.core.explanation import Explanation
from tfwatchd.core.frame import Wait
from tfwatchd.core.missing import at_most


def explain(case: Case) -> Explanation | None:
    # A hung mount leaves the main thread on a lock as well, so every thread counts.
    if case.job is None or case.now is None or not case.job.calm.seconds:
        return None
    job = case.job.reading
    if main_wait(job) not in (Wait.LOCK, Wait.TIMER) or not at_most(case.now.storage_wait_ratio, 0.3):
        return None
    main = "sleeps on a timer" if main_wait(job) is Wait.TIMER else "waits on a lock, pipe or socket"
    asleep = sum(thread.wait in (Wait.LOCK, Wait.TIMER) for thread in job.threads)
    return Explanation(
        "deadlock",
        because="all of its threads are waiting",
        figures=f"{asleep} of {len(job.threads)} threads are asleep, and the main thread of process {job.pid} {main}",
        remedy=f"See where with py-spy dump --pid {job.pid}, then restart it."
        + case.fitting("", pytorch=" If it hangs in the loader, start the workers with spawn, or try num_workers=0."),
    )
