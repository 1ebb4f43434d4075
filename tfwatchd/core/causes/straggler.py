"""The ranks wait for one of them, and nothing says why that one is slow."""

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.judge import rest
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.ranks import WAITING_POWER_RATIO


def explain(case: Case) -> Explanation | None:
    if case.job is None:
        return None
    if case.whole:
        remedy = f"See where its time goes with tfwatchd stacks {case.job.reading.pid}. Even out the shards."
        return Explanation("straggler", "", "", remedy)
    now, usual = case.now, case.usual
    if not case.job.reading.owner.group or now is None or usual is None or not now.gpu_power_watts:
        return None
    if all(
        now.gpu_utilization_ratio.get(index, 0) >= rest.SPIN_RATIO
        and watts <= WAITING_POWER_RATIO * usual.gpu_power_watts.get(index, 0)
        for index, watts in now.gpu_power_watts.items()
    ):
        figures = "every GPU here reads busy, at well below its usual power"
        return Explanation("straggler", "it waits for another host", figures, "Look at its ranks on the other hosts.")
    return None
