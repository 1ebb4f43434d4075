"""Whether a job that spans hosts is held up on this one. In doubt, it waits for the others."""

from tfwatchd.core import tuning
from tfwatchd.core.frame.missing import at_least, at_most
from tfwatchd.core.frame.stacks import Blocker, StackActivity, StackLocation
from tfwatchd.core.history import activity
from tfwatchd.core.judge import kinds, spinning, wait_chain
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.verdict import OTHER_HOSTS, Timeout

_INPUT = (StackActivity.INPUT_WAIT, StackActivity.LOADING)
_OTHER_WORK = {
    StackActivity.SAVING: "its save",
    StackActivity.EVALUATING: "its evaluation",
    StackActivity.COMPILING: "its compiler",
}


def excuse(case: Case) -> Timeout | None:
    """None if the fault is here."""
    if has_a_stuck_rank(case) or spinning.input_code_loops(case):
        return None
    if work := _other_work(case.focus) or _slow_save(case.focus):
        return case.wait_timeout(work)
    seconds = tuning.OTHER_HOSTS_RATIO * case.thresholds.wait_seconds
    return case.wait_timeout(OTHER_HOSTS)._replace(seconds=seconds, reason="half of wait_seconds")


def has_a_stuck_rank(case: Case) -> bool:
    if not (case.job.reading.owner.group and case.trains) or case.kind in kinds.UNEVEN:
        return False
    rank = case.focus
    dump = case.job.stacks.dump
    if (dump and dump.is_draft) or not _has_stopped(rank):
        return False
    if _may_await_a_rank(rank.chain.end) or _other_work(rank):
        return False
    return _is_held_here(rank, others_spin=bool(case.usage.spinning_gpus))


def _has_stopped(rank: Case) -> bool:
    """A light job is quiet as it trains, and a stack can catch it in its loader."""
    return rank.usage.is_quiet and (rank.is_overdue or at_most(rank.usage.now.main_cpu_cores, tuning.PULSE_CORES))


def _may_await_a_rank(end: StackLocation) -> bool:
    # Ranks take turns at a cache, and a holder that is not seen may be at work on another host.
    has_unseen_holder = end.blocker is Blocker.FILE_LOCK and end.other_pid is None
    return has_unseen_holder or wait_chain.waits_for_a_rank(end)


def _other_work(rank: Case) -> str:
    chain = rank.chain
    return _OTHER_WORK.get(chain.top.within, "") if rank.usage.is_quiet and not _may_await_a_rank(chain.end) else ""


def _slow_save(rank: Case) -> str:
    """It sleeps between small writes. One that polls for another rank writes nothing."""
    writes = at_least(rank.usage.now.written_bytes_per_second, tuning.TRANSFER_BYTES_PER_SECOND)
    return _OTHER_WORK[StackActivity.SAVING] if writes and rank.usage.on_a_timer else ""


def _is_held_here(rank: Case, others_spin: bool) -> bool:
    top = rank.chain.top
    end = rank.chain.end
    if top.within in _INPUT or (top.within is StackActivity.TRAINING and end.in_own_code):
        return True
    if end.doing is StackActivity.NETWORK:  # a store and a rendezvous are sockets too, but no worker asks them
        return end.worker is not None
    if rank.usage.on_a_timer:
        return _never_woke(rank)
    is_on_its_own_lock = end.doing is StackActivity.LOCK and end.in_own_code
    stands_out = rank.rank is not None and (others_spin or not wait_chain.meets_the_others(top))
    return bool(end.blocker) or is_on_its_own_lock or stands_out


def _never_woke(rank: Case) -> bool:
    """One that polls does. The start of its pause may still hold the end of a step."""
    seconds = rank.last_verdict.idle_seconds - rank.shortest_seconds / 2
    return at_most(activity.mean(activity.latest(rank.samples, seconds)).main_cpu_cores, 0)
