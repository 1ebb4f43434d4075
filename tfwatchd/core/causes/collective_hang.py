"""Ranks wait in a collective that another never joins. On a GPU they spin, at 100% and low power. Gloo sleeps."""

from tfwatchd.core.causes import deadlock
from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame import Awaited
from tfwatchd.core.frame.stacks import Doing
from tfwatchd.core.history.jobs import Job
from tfwatchd.core.judge import rest
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import number

_EVEN_OUT = "Give every rank the same collectives and the same number of batches (drop_last)."
# A rank that is here has gone on while the others still train.
_BRANCHED = (Doing.COLLECTIVE, Doing.EXITING, Doing.TRAINING, Doing.GPU_WAIT)


def explain(case: Case) -> Explanation | None:
    if case.job is None or case.now is None:
        return None
    if case.whole:
        if (chain := case.chain) and chain.verb and chain.top.within not in _BRANCHED:
            return Explanation("collective_hang", f"{chain.subject} {chain.verb}", "", deadlock.remedy(chain))
        remedy = f"See where it is with tfwatchd stacks {case.job.reading.pid}. {_EVEN_OUT}"
        return Explanation("collective_hang", "it has not joined a collective", "", remedy)
    if case.chain and case.chain.top.within in (Doing.INPUT_WAIT, Doing.LOADING) and not case.job.spin.seconds:
        return None  # every rank waits for its own input
    remedy = f"Find the rank that took another branch or lost its link: tfwatchd stacks {case.job.reading.pid}, or"
    remedy += " NCCL_DEBUG=INFO. "
    usual = case.run.baseline.level
    if case.job.spin.seconds and (spinning := rest.spinning_gpus(case.now, usual)):
        index, watts = spinning[0], usual.gpu_power_watts if usual else {}
        before = f" (usually {number(watts[index])} W)" if index in watts else ""
        figures = f"GPU {index} draws a flat {number(case.now.gpu_power_watts[index])} W{before}"
        return Explanation("collective_hang", "its GPU spins without working", figures, remedy + _EVEN_OUT)
    # An idle GPU shows that no collective of NCCL's is under way.
    if case.job.calm.seconds and not case.now.gpu_utilization_ratio and _all_wait_for_others(case.job):
        figures = "each rank on this host is asleep on a lock"
        return Explanation("collective_hang", "its ranks wait for each other", figures, remedy + _EVEN_OUT)
    return None


def _all_wait_for_others(job: Job) -> bool:
    parts = job.reading.ranks or ((job.reading,) if job.reading.owner.group else ())
    return bool(parts) and all(part.awaited is Awaited.LOCK for part in parts)
