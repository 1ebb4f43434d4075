"""Other programs take the CPUs that the job needs."""

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame.missing import known
from tfwatchd.core.judge import strains
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.vitals import Vitals
from tfwatchd.core.text import number


def explain(case: Case) -> Explanation | None:
    if (vitals := case.vitals) is None or not strains.is_crowded_out(case, vitals):
        return None
    remedy = "Move or renice the neighbour, or give each its own CPUs."
    return Explanation("cpu_contention", "other programs take its CPUs", figures(case, vitals), remedy)


def figures(case: Case, vitals: Vitals) -> str:
    """Empty unless they take half of what it asks for."""
    if (shortfall := strains.cpu_shortfall(case, vitals)) == 1 or (host := known(case.frame.host)) is None:
        return ""
    others = (known(vitals.now.neighbour_cpu_ratio) or 0) * (known(host.cpu_count) or 0)
    neighbours = vitals.reading.neighbours[:3]
    named = ", ".join(f"{each.program} (pid {each.pid}, {number(each.cpu_cores)} cores)" for each in neighbours)
    gets = f"it gets {1 / shortfall:.0%} of the CPU time that it asks for, while others use {number(others)} cores"
    return f"{gets}, most of all {named}" if named else gets
