"""Ranks wait in a collective that another never joins. On a GPU they spin, at 100% and low power. Gloo sleeps."""

from tfwatchd.core.causes import deadlock
from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame import JobReading, MainWait
from tfwatchd.core.frame.stacks import StackActivity
from tfwatchd.core.incidents import see_stacks
from tfwatchd.core.judge import ras
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import number

_EVEN_OUT = "Make every rank call the same collectives, and give each the same number of batches (drop_last)."
# A rank that is here has gone on while the others still train.
_BRANCHED = (StackActivity.COLLECTIVE, StackActivity.EXITING, StackActivity.TRAINING, StackActivity.GPU_WAIT)


def on_another_host(case: Case) -> Explanation | None:
    if not case.verdict.timeout.is_for_other_hosts:
        return None
    figures = "no rank on this host is seen to be stuck, so the fault is probably elsewhere"
    remedy = (
        "Look at the job's other hosts: one may be saving, or have a stuck rank, or be down."
        " If they all wait, compare their lines with tfwatchd stacks."
    )
    because = "; ".join(filter(None, ["it waits for another host", ras.awaited(case)]))
    return Explanation("collective_hang", because, figures, remedy)


def explain(case: Case) -> Explanation | None:
    usage = case.usage
    if not case.verdict.idle_seconds:
        return None
    pid = usage.reading.pid
    if case.rank:
        chain = case.chain
        if chain.verb and chain.top.within not in _BRANCHED:
            return Explanation("collective_hang", f"{chain.subject} {chain.verb}", "", deadlock.remedy(chain))
        remedy = see_stacks(pid) + _EVEN_OUT
        return Explanation("collective_hang", "it has not joined a collective", "", remedy)
    remedy = see_stacks(pid) + "Find the rank that took another branch or lost its connection, with NCCL_DEBUG=INFO."
    remedy += f" {_EVEN_OUT}"
    if usage.spinning_gpus:
        index = usage.spinning_gpus[0]
        watts = usage.usual.gpu_power_watts
        before = f" (usually {number(watts[index])} W)" if index in watts else ""
        figures = f"GPU {index} draws a flat {number(usage.now.gpu_power_watts[index])} W{before}"
        return Explanation("collective_hang", "its GPU looks busy, but only waits", figures, remedy)
    if case.chain.top.within in (StackActivity.INPUT_WAIT, StackActivity.LOADING) or case.chain.end.in_own_code:
        return None  # every rank waits for its own input, or on a lock of its own
    # An idle GPU shows that no collective of NCCL's is under way.
    if usage.is_quiet and not usage.now.gpu_utilization_ratio and _all_wait_for_others(usage.reading):
        figures = "each rank on this host is asleep on a lock"
        return Explanation("collective_hang", "its ranks wait for each other", figures, remedy)
    return None


def _all_wait_for_others(job: JobReading) -> bool:
    is_distributed = bool(job.ranks or job.owner.group)
    return is_distributed and all(part.awaited is MainWait.LOCK for part in job.parts)
