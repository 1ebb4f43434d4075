"""The job's input pipeline keeps a CPU busy, but never delivers."""

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.judge import spinning
from tfwatchd.core.judge.case import Case


def explain(case: Case) -> Explanation | None:
    if not (case.loops and spinning.input_code_loops(case)):
        return None
    remedy = case.fitting(
        "Look for a retry or a resampling that has no limit, and for an input that is empty or always rejected.",
        tf1="Check that its input files hold records. A reader opens an empty file again and again.",
    )
    figures = "it reads no new data, its memory does not change, and no batch arrives"
    return Explanation("busy_loop", "its input pipeline is busy, but delivers no batch", figures, remedy)
