"""The model waits on a TF1 queue that nothing fills."""

from tfwatchd.core import inputs
from tfwatchd.core.activity import main_wait
from tfwatchd.core.case import Case
from tfwatchd.core.causes import deadlock
from tfwatchd.core.explanation import Explanation
from tfwatchd.core.frame import Wait


def explain(case: Case) -> Explanation | None:
    # From outside this is a deadlock. Only the log tells, and a dequeue never waits on a timer.
    if case.job is None or main_wait(case.job.reading) is not Wait.LOCK or deadlock.explain(case) is None:
        return None
    if queue := inputs.emptiest(case.run.progress):
        figures = f"the queue {queue.tag} last read {queue.fill_ratio:.0%} full"
        if queue.fill_ratio > case.thresholds.queue_low_ratio:
            figures += " (a hung writer often keeps its last values to itself)"
    elif case.run.graph_has_queue:
        figures = "its graph reads from a queue"
    else:
        return None
    return Explanation(
        "empty_queue",
        because="nothing fills its input queue",
        figures=f"{figures}, and no thread is reading or preprocessing",
        remedy="Check that start_queue_runners ran, that no feeder thread raised and that the input files hold records."
        " With operation_timeout_in_ms the dequeue raises instead of hanging.",
    )
