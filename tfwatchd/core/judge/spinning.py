"""A job that looks busy but gets nowhere: its GPU waits in a collective, or its input code loops."""

from tfwatchd.core import tuning
from tfwatchd.core.frame.missing import (
    at_least,
    at_most,
    known,
    known_or,
)
from tfwatchd.core.frame.stacks import StackActivity
from tfwatchd.core.judge import check
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.verdict import RuleMatch

_MAY_WAIT = (StackActivity.OTHER, StackActivity.TRAINING, StackActivity.GPU_WAIT)


def match(case: Case) -> RuleMatch | None:
    return _gpu_spins(case) or input_code_loops(case) or _polls_beside_no_gpu_work(case)


def _gpu_spins(case: Case) -> RuleMatch | None:
    if case.has_just_stepped or not case.usage.spinning_gpus:
        return None
    # A rank that waits in a collective burns a core too, but its GPU spins.
    busy = [rank for rank in case.ranks if at_least(rank.now.cpu_cores, tuning.WORKING_CORES)]
    if working := [rank.reading.pid for rank in busy if not rank.spinning_gpus]:
        return _rank_polls(case.focus) if working == [case.focus.usage.reading.pid] else None
    timeout = case.longer_timeout(tuning.SPIN_FACTOR, "its GPU is busy")
    if not (case.usage.has_usual or case.is_overdue):
        timeout = case.longer_timeout(tuning.UNKNOWN_FACTOR, "it has not been seen to train")
    return RuleMatch(timeout, case.usage.now.seconds)


def stays_in_a_collective(case: Case) -> bool:
    return case.profile.shares.get(StackActivity.COLLECTIVE, 0) >= tuning.LOOP_WAIT_RATIO


def _stays_at_one_line(case: Case) -> bool:
    """As it does at .item() or a copy. A main thread that sleeps may be waiting for others that work."""
    profile = case.profile
    share = sum(profile.shares.get(doing, 0) for doing in _MAY_WAIT)
    is_busy = at_least(case.usage.now.main_cpu_cores, tuning.WORKING_CORES)
    return is_busy and min(share, profile.steady_ratio) >= tuning.LOOP_WAIT_RATIO


def _polls_beside_no_gpu_work(case: Case) -> RuleMatch | None:
    """Its GPUs are idle, as while NCCL is set up, or cannot be read."""
    job = case.job.reading
    is_distributed = job.ranks or job.owner.group
    return _rank_polls(case.focus) if is_distributed and case.usage.has_no_io_or_gpu else None


def _rank_polls(case: Case) -> RuleMatch | None:
    """NCCL's proxy threads and its set-up sockets burn a core while they wait, beside an idle GPU."""
    long = case.fruitless
    if long is None:
        return None
    timeout = case.longer_timeout(tuning.LOOP_FACTOR, "a rank uses the CPU")
    if stays_in_a_collective(case):
        return RuleMatch(timeout, long.now.seconds)
    timeout = timeout._replace(doubt="a rank may be in one long computation")
    return RuleMatch(timeout, long.now.seconds) if _stays_at_one_line(case) else None


def input_code_loops(case: Case) -> RuleMatch | None:
    """The input pipeline burns CPU time, but reads, keeps and delivers nothing."""
    long = case.focus.fruitless
    if long is None or not case.trains:
        return None
    progress = case.run.progress
    waited = known(case.focus.profile.input_wait_ratio)
    is_seen = waited is not None and case.checks.test(check.SAMPLED_WAIT, waited, tuning.LOOP_WAIT_RATIO)
    if at_most(long.now.main_cpu_cores, tuning.PULSE_CORES):
        workers = known_or(long.now.loader_demand_ratio, 0) * len(long.reading.loader_pids)
        is_feeding = bool(progress.graph) or (waited is None and workers >= tuning.WORKING_CORES)
        never_wakes = at_most(long.now.main_cpu_cores, tuning.WAKING_CORES)
        is_unfed = (
            at_most(long.load, tuning.STOPPED_RATIO) if long.has_usual else never_wakes and not progress.has_stepped
        )
        loops = is_seen or (is_feeding and is_unfed)
    else:  # it loads in its main thread, as it may also do at length before its first step
        loops = is_seen and progress.has_stepped and case.is_overdue
    return RuleMatch(case.longer_timeout(tuning.LOOP_FACTOR, "it uses the CPU"), long.now.seconds) if loops else None
