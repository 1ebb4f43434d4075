"""The job's exit status says that it failed, and nothing says why."""

from signal import Signals

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.history import exits
from tfwatchd.core.judge.case import Case


def explain(case: Case) -> Explanation | None:
    if case.wait_status is None:
        return None
    remedy = "Read the end of the job's output, then resume from its last checkpoint."
    if exits.signal_of(case.wait_status) == Signals.SIGKILL:
        remedy = "If nobody killed it, look for a scheduler's time limit, systemd-oomd or earlyoom."
    return Explanation("crashed", "", "", remedy)
