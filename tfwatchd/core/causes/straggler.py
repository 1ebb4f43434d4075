"""The ranks wait for one of them, and nothing says why that one is slow."""

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.incidents import see_stacks
from tfwatchd.core.judge import bottlenecks
from tfwatchd.core.judge.case import Case


def explain(case: Case) -> Explanation | None:
    if case.rank:
        remedy = see_stacks(case.rank.reading.pid) + "Give every rank the same amount of work."
        return Explanation("straggler", "", "", remedy)
    if bottlenecks.waits_for_a_host(case.usage):
        figures = "every GPU on this host looks busy, but draws much less power than usual"
        return Explanation("straggler", "it waits for another host", figures, "Look at its ranks on the other hosts.")
    return None
