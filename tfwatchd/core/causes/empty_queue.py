"""The model waits on a TF1 queue that nothing fills."""

from tfwatchd.core.causes import deadlock
from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame import Role, Wait
from tfwatchd.core.history import input_pipeline, queues
from tfwatchd.core.history.activity import main_wait
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import duration

_REMEDY = (
    "Check that start_queue_runners ran, that no feeder thread failed, and that the input files hold records."
    " With operation_timeout_in_ms the job gets an error instead of hanging."
)


def explain(case: Case) -> Explanation | None:
    for empty in case.raised(Role.EMPTY_QUEUE):
        stopped = any(signal.name == empty.name for signal in case.raised(Role.STOPPED_RUNNER))
        figures = f"its step has waited {duration(empty.value)} for the queue {empty.name}, which is empty"
        if stopped:
            figures += ", and whose runner has stopped or never started"
        return Explanation("empty_queue", f"nothing fills its queue {empty.name}", figures, _REMEDY)
    # From outside this is a deadlock. Only the log tells, and a dequeue never waits on a timer.
    if main_wait(case.usage.reading) is not Wait.LOCK or deadlock.explain(case) is None:
        return None
    progress = case.run.progress
    if queue := input_pipeline.emptiest(progress):
        figures = f"the queue {queue.tag} last read {queue.fill_ratio:.0%} full"
        if queue.fill_ratio > case.thresholds.queue_low_ratio:
            if "tfwatchd/" in queue.tag:
                return None  # the probe's reading is of now
            figures += " (a hung job often has not written its last values)"
        elif stage := queues.stage_behind(progress, queue.tag, case.thresholds.queue_low_ratio):
            figures += f"; {stage}"
    elif progress.graph:
        upstream = {name for facts in progress.graph for name in facts.feeders}
        last = [facts.name for facts in progress.graph if facts.name not in upstream]
        figures = f"its graph reads from {' and '.join(last[:3])}"
    else:
        return None
    figures += ", and no thread is reading or preprocessing"
    return Explanation("empty_queue", "nothing fills its input queue", figures, _REMEDY)
