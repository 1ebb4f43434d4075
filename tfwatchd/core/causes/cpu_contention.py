"""Other programs take the CPUs that the job needs."""

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame.missing import Missing, at_least, known
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import number

MIN_QUEUED_CORES = 0.3
MIN_OTHERS_CORES = 0.5


def explain(case: Case) -> Explanation | None:
    if case.job is None or case.now is None or (host := known(case.frame.host)) is None:
        return None
    cores, queued, share = case.now.cpu_cores, case.now.run_queue_cores, case.now.neighbour_cpu_ratio
    if isinstance(cores, Missing) or isinstance(queued, Missing) or isinstance(share, Missing):
        return None
    others = share * (known(host.cpu_count) or 0)
    # It gets under half of what it asks for, and not because its own threads crowd each other.
    if queued < max(MIN_QUEUED_CORES, cores) or others < max(MIN_OTHERS_CORES, cores):
        return None
    if at_least(case.now.throttled_ratio, 0.3):
        return None
    neighbours = case.job.reading.neighbours[:3]
    named = ", ".join(f"{each.program} (pid {each.pid}, {number(each.cpu_cores)} cores)" for each in neighbours)
    return Explanation(
        "cpu_contention",
        because="other programs take its CPUs",
        figures=f"it gets {cores / (cores + queued):.0%} of the CPU time that it asks for, while others use"
        f" {number(others)} cores" + (f", most of all {named}" if named else ""),
        remedy="Move or renice the neighbour, or give each its own CPUs.",
    )
