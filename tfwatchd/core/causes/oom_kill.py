"""The kernel killed the job, or one of its workers, for lack of memory."""

from signal import Signals

from tfwatchd.core.causes import swapping
from tfwatchd.core.causes.explanation import Explanation, of_reason
from tfwatchd.core.frame import Reason
from tfwatchd.core.frame.missing import known
from tfwatchd.core.history import exits
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import size

# A large process takes a while to free its memory and go.
RECENT_SECONDS = 20


def explain(case: Case) -> Explanation | None:
    job = case.job
    age = case.age_of(job.exits.oom_monotonic_seconds)
    # The count is the host's, so the victim must be ours. With no status, going at that very moment has to do.
    went_then = case.wait_status is None and age <= exits.SAME_MOMENT_SECONDS
    if age > RECENT_SECONDS or not (went_then or case.got_signal(Signals.SIGKILL)):
        return None
    resident = known(job.reading.resident_bytes)
    bound, more = swapping.memory_bound(case)
    held = "" if resident is None else f" ({size(resident)} resident in the last sample{bound})"
    figures = f"the kernel's out-of-memory killer ended it{held}"
    return of_reason("oom_kill", Reason.HOST_OOM, figures, swapping.remedy(case, more))
