"""The job's exit status says that it failed, and nothing says why."""

from signal import Signals

from tfwatchd.core import mishaps
from tfwatchd.core.case import Case
from tfwatchd.core.explanation import Explanation


def explain(case: Case) -> Explanation | None:
    if case.wait_status is None:
        return None
    remedy = "Read the end of the job's output, then resume from its last checkpoint."
    if mishaps.signal_of(case.wait_status) == Signals.SIGKILL:
        remedy = "If nobody killed it, look for a scheduler's time limit, systemd-oomd or earlyoom."
    return Explanation("crashed", "", "", remedy)
