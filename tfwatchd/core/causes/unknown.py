"""No cause fits. What was seen is still worth saying."""

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame.missing import (
    known_or,
)
from tfwatchd.core.frame.stacks import StackActivity
from tfwatchd.core.incidents import see_stacks
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import number

_FINALIZE = "Create no ops inside the training loop. graph.finalize() raises at the line that does."


def explain(case: Case) -> Explanation:
    if not case.job.samples:
        remedy = (
            "Check the job on the host where it runs. To learn the cause, run tfwatchd on that host as the job's user."
        )
        return Explanation("unknown", "", "its processes are not visible", remedy)
    now = case.usage.now
    seen = []
    if (waiting := known_or(now.storage_wait_ratio, 0)) >= 0.3:
        seen.append(f"a thread was waiting for storage in {waiting:.0%} of samples")
    if (throttled := known_or(now.throttled_ratio, 0)) >= 0.3:
        seen.append(f"its CPU quota throttled it in {throttled:.0%} of periods")
    if (queued := known_or(now.run_queue_cores, 0)) >= 0.5:
        seen.append(f"on average {number(queued)} threads were waiting for a CPU")
    remedy = see_stacks(case.usage.reading.pid) + "Check what that line does, and read the end of the job's output."
    if case.profile.keeps_compiling:
        seen.append(
            f"it spends {case.profile.shares[StackActivity.COMPILING]:.0%} of its time building or compiling its graph"
        )
        remedy = case.fitting(
            "Keep the shapes of its inputs fixed, and create no ops inside the training loop.", tf1=_FINALIZE
        )
    return Explanation("unknown", "", "; ".join(seen), remedy)
