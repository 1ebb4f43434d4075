"""The kernel killed the job, or one of its workers, for lack of memory."""

from signal import Signals

from tfwatchd.core.causes import swapping
from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame.missing import known
from tfwatchd.core.history import exits
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import size

# A large process takes a while to free its memory and go.
RECENT_SECONDS = 20


def explain(case: Case) -> Explanation | None:
    job = case.job
    if job is None or case.frame.monotonic_seconds - job.exits.oom_monotonic_seconds > RECENT_SECONDS:
        return None
    # The count is the host's, so the victim must be ours. With no status, going at that very moment has to do.
    statuses = [case.wait_status, case.lost_worker.wait_status if case.lost_worker else None]
    killed = any(status and exits.signal_of(status) == Signals.SIGKILL for status in statuses)
    if not killed and not (
        case.wait_status is None and case.frame.monotonic_seconds - job.exits.oom_monotonic_seconds <= 7
    ):
        return None
    resident, (bound, more) = known(job.reading.resident_bytes), swapping.memory_bound(case)
    held = "" if resident is None else f" ({size(resident)} resident in the last sample{bound})"
    figures = f"the kernel's out-of-memory killer struck{held}"
    return Explanation("oom_kill", "it ran out of memory", figures, swapping.remedy(case, more))
