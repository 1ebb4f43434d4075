"""A loader process failed, and the job waits for its batch for ever, or dies of it."""

from tfwatchd.core.causes.explanation import Explanation, of_reason
from tfwatchd.core.frame import Reason
from tfwatchd.core.history import exits
from tfwatchd.core.judge.case import Case


def explain(case: Case) -> Explanation | None:
    if (worker := case.lost_worker) is None:
        return None
    # A parent that fails takes its workers with it, so in a death only a signal shows that one went first.
    if case.exit and (not worker.wait_status & 0x7F or (case.wait_status or 0) & 0x7F):
        return None
    who = f"worker {worker.pid}" if worker.rank is None else f"rank {worker.rank} (pid {worker.pid})"
    figures = f"{who} {exits.describe(worker.wait_status)}"
    if abs(case.job.exits.worker_monotonic_seconds - case.job.exits.oom_monotonic_seconds) <= exits.SAME_MOMENT_SECONDS:
        figures += ", just when the kernel's out-of-memory killer ended a process"
    if worker.rank is not None:
        return of_reason("worker_died", Reason.RANK_DIED, figures)
    remedy = "Restart it. To see what killed the worker (memory, a bad sample), load in the main process"
    remedy += case.fitting(".", pytorch=": num_workers=0.")
    return of_reason("worker_died", Reason.LOADER_DIED, figures, remedy)
