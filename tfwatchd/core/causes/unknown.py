"""No cause fits. What was seen is still worth saying."""

from tfwatchd.core.case import Case
from tfwatchd.core.explanation import Explanation
from tfwatchd.core.missing import known
from tfwatchd.core.text import number


def explain(case: Case) -> Explanation:
    if case.job is None or case.now is None:
        remedy = "Look at the job where it runs. To have causes named, run tfwatchd on that host as the job's user."
        return Explanation("unknown", "", "its processes are out of sight", remedy)
    now, seen = case.now, []
    if (waiting := known(now.storage_wait_ratio) or 0) >= 0.3:
        seen.append(f"a thread was waiting for storage in {waiting:.0%} of looks")
    if (throttled := known(now.throttled_ratio) or 0) >= 0.3:
        seen.append(f"its CPU quota throttled it in {throttled:.0%} of periods")
    if (queued := known(now.run_queue_cores) or 0) >= 0.5:
        seen.append(f"on average {number(queued)} threads were waiting for a CPU")
    remedy = f"See where its time goes with py-spy dump --pid {case.job.reading.pid}."
    return Explanation("unknown", "", "; ".join(seen), remedy)
