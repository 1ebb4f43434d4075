"""The end of the job's wait is a lock on a file."""

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame.stacks import Blocker
from tfwatchd.core.judge.case import Case


def explain(case: Case) -> Explanation | None:
    chain = case.chain
    if (end := chain.end).blocker is not Blocker.FILE_LOCK:
        return None
    because = f"{chain.subject} waits for a file lock"
    if end.other_pid is None:
        remedy = "Find who holds the lock, perhaps on another host. If that job is dead, delete the lock file."
        return Explanation("lock_wait", because, "", remedy)
    figures = f"{end.other_program} (pid {end.other_pid}) holds the lock"
    remedy = (
        f"See why process {end.other_pid} keeps the lock, and end it if it is stuck. Or give each job its own cache."
    )
    return Explanation("lock_wait", because, figures, remedy)
