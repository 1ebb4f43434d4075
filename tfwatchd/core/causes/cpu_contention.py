"""Other programs take the CPUs that the job needs."""

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.judge import bottlenecks
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import number


def explain(case: Case) -> Explanation | None:
    if not bottlenecks.is_crowded_out(case):
        return None
    remedy = "Move the other programs, lower their priority with renice, or give each its own CPUs."
    return Explanation("cpu_contention", "other programs take its CPUs", figures(case), remedy)


def figures(case: Case) -> str:
    """Empty unless they take half of what it asks for."""
    if (shortfall := bottlenecks.cpu_shortfall(case)) == 1:
        return ""
    others = bottlenecks.neighbour_cores(case)
    neighbours = case.usage.reading.neighbours[:3]
    named = ", ".join(
        f"{neighbour.program} (pid {neighbour.pid}, {number(neighbour.cpu_cores)} cores)" for neighbour in neighbours
    )
    gets = f"it gets {1 / shortfall:.0%} of the CPU time that it asks for, while others use {number(others)} cores"
    return f"{gets}, most of all {named}" if named else gets
