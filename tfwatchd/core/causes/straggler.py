"""The ranks wait for one of them, and nothing says why that one is slow."""

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.judge import bottlenecks
from tfwatchd.core.judge.case import Case


def explain(case: Case) -> Explanation | None:
    if case.rank:
        remedy = f"See where its time goes with tfwatchd stacks {case.rank.reading.pid}. Even out the shards."
        return Explanation("straggler", "", "", remedy)
    if bottlenecks.waits_for_a_host(case.usage):
        figures = "every GPU here reads busy, at well below its usual power"
        return Explanation("straggler", "it waits for another host", figures, "Look at its ranks on the other hosts.")
    return None
