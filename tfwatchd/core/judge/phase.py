"""What a job is doing. The first row that matches counts, and it also says for how long the job may do that."""

import math

from tfwatchd.core import tuning
from tfwatchd.core.frame.missing import UNREAD, at_least, at_most, known
from tfwatchd.core.frame.stacks import Doing
from tfwatchd.core.history.jobs import Job
from tfwatchd.core.judge import check, kinds, slowdowns
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.verdict import Allowance, Phase, Row
from tfwatchd.core.judge.vitals import Vitals


def classify(case: Case) -> Row:
    job, vitals = case.job, case.vitals
    silence = case.silence_seconds if math.isfinite(case.silence_seconds) else UNREAD
    case.checks.test(check.LAST_STEP, silence, case.overdue_seconds, case.run.wait_seconds)
    if job is None:
        return slowdowns.match(case) or Row(Phase.TRAINING, Allowance(reason="its processes are not visible"))
    if vitals is None:
        return Row(Phase.STARTING, Allowance(reason="it has only just been found"))
    for row in (_exiting, _suspended, _spinning, _idle, _looping, _paused):
        if found := row(case, job, vitals):
            return found
    return slowdowns.match(case) or _working(case, vitals)


def _stall(case: Case, factor: float, why: str = "") -> Allowance:
    setting = "stall_seconds" if factor == 1 else f"{factor:g} times stall_seconds"
    return Allowance(factor * case.thresholds.stall_seconds, f"{setting}, since {why}" if why else setting)


def _unseen(case: Case) -> Allowance:
    return _stall(case, tuning.UNKNOWN_FACTOR, "it has not been seen to train")


def _exiting(case: Case, job: Job, vitals: Vitals) -> Row | None:
    if case.trains:
        return None
    if not case.has_log:
        return Row(Phase.WAITING, Allowance(reason="it is another user's, and has no log"))
    if not vitals.is_quiet:
        return Row(Phase.OTHER_WORK, Allowance(reason="it has finished training"))
    allowed = Allowance(reason="it has finished training, and is not seen to hold a GPU while it exits")
    if case.chain and case.chain.top.within is Doing.EXITING and job.idle_seconds_by_gpu:
        allowed = _stall(case, tuning.LOOP_FACTOR, "it holds a GPU while it exits")
    return Row(Phase.EXITING, allowed, vitals.now.seconds)


def _suspended(case: Case, job: Job, vitals: Vitals) -> Row | None:
    return Row(Phase.SUSPENDED, _stall(case, 1), job.samples[-1].seconds) if job.is_stopped else None


def _spinning(case: Case, job: Job, vitals: Vitals) -> Row | None:
    if case.has_just_stepped or not vitals.spinning_gpus:
        return None
    # A rank that waits in a collective burns a core too, but its GPU spins.
    if any(at_least(rank.now.cpu_cores, tuning.WORKING_CORES) and not rank.spinning_gpus for rank in case.ranks):
        return None
    allowed = _stall(case, tuning.SPIN_FACTOR) if vitals.usual or case.is_overdue else _unseen(case)
    return Row(Phase.SPINNING, allowed, vitals.now.seconds)


def _idle(case: Case, job: Job, vitals: Vitals) -> Row | None:
    if case.has_just_stepped or not vitals.is_quiet:
        return None
    if vitals.main_sleeps:
        allowed = _stall(case, 1) if vitals.usual or _has_stopped(case, job, vitals) else _unseen(case)
        return Row(Phase.BLOCKED, allowed, vitals.now.seconds)
    if polls := _polling(case, job, vitals):
        return Row(Phase.POLLING, polls, vitals.now.seconds)
    lead = case.run.progress.lead
    if lead and vitals.usual is None and at_most(vitals.now.main_cpu_cores, tuning.STEPPING_CORES):
        seconds = case.overdue_seconds + tuning.POLL_FACTOR * case.thresholds.stall_seconds
        seconds = min(seconds, case.thresholds.busy_stall_seconds) if math.isinf(lead.gap_seconds) else seconds
        return Row(Phase.STARTING, Allowance(seconds, "its log will be overdue by then"), case.silence_seconds)
    return None


def _has_stopped(case: Case, job: Job, vitals: Vitals) -> bool:
    """With no usual level, it may as well train lightly in another thread, or sleep between its steps."""
    lead = case.run.progress.lead
    if not case.has_log or case.is_overdue or job.busy_seconds >= case.thresholds.stall_seconds / 2:
        return case.has_log
    if vitals.on_a_timer:
        return lead is not None and case.silence_seconds > tuning.OVERDUE_GAPS * lead.gap_seconds
    return at_most(vitals.now.cpu_cores, tuning.PULSE_CORES)


def _polling(case: Case, job: Job, vitals: Vitals) -> Allowance | None:
    """Its main thread ticks. None if the ticks are taken for steps."""
    main, share = known(vitals.now.main_cpu_cores) or 0, known(vitals.share("main_cpu_cores")) or math.inf
    stirs = vitals.helpers_sleep is False if vitals.gpu_load is None else vitals.gpu_load > 0
    if main > tuning.BACKGROUND_CORES or (stirs and case.may_be_stepping(vitals)):
        return None
    if vitals.helpers_sleep and not stirs:
        return _stall(case, 1)
    longest = _stall(case, tuning.POLL_FACTOR, "its ticks may be slow steps")
    fell = share <= (tuning.SLOWED_RATIO if vitals.on_a_timer else tuning.STOPPED_RATIO)
    if vitals.gpu_load == 0 or (fell and at_least(vitals.usually("main_cpu_cores"), tuning.STEPPING_CORES)):
        seconds = max(case.thresholds.stall_seconds, tuning.UNLOGGED_FACTOR * case.held_seconds / min(1, share))
        logged = Allowance(
            min(seconds, case.thresholds.busy_stall_seconds), "slow steps would have been logged by then"
        )
        # A loop with nothing else to show may really have become that much slower.
        return logged if vitals.gpu_load is None and share > tuning.STOPPED_RATIO else min(logged, longest)
    # With no fall to show, minutes of real work must have shown what training is like, or the log must be overdue.
    if main > tuning.STEPPING_CORES:
        return None
    if vitals.usual is None and case.run.progress.pace is None and vitals.gpu_ratio == 0:
        return longest if job.busy_seconds >= tuning.WORKED_FACTOR * case.thresholds.stall_seconds else _unseen(case)
    if vitals.usual is None and job.busy_seconds >= tuning.WORKED_FACTOR * case.thresholds.stall_seconds:
        return longest
    return None if case.may_be_stepping(vitals) else longest if case.run.seen_advancing else _stall(case, 1)


def _looping(case: Case, job: Job, vitals: Vitals) -> Row | None:
    """The input pipeline burns CPU time, but reads, keeps and delivers nothing."""
    if (long := case.focus.fruitless) is None:
        return None
    progress, profile = case.run.progress, case.focus.profile
    waited = known(profile.input_wait_ratio) if profile else None
    is_seen = waited is not None and case.checks.test(check.SAMPLED_WAIT, waited, tuning.LOOP_WAIT_RATIO)
    if at_most(long.now.main_cpu_cores, tuning.PULSE_CORES):
        workers = (known(long.now.loader_demand_ratio) or 0) * len(long.reading.loader_pids)
        is_feeding = bool(progress.graph) or (waited is None and workers >= tuning.WORKING_CORES)
        never_wakes = at_most(long.now.main_cpu_cores, tuning.WAKING_CORES)
        is_unfed = at_most(long.load, tuning.STOPPED_RATIO) if long.usual else never_wakes and not progress.has_stepped
        loops = is_seen or (is_feeding and is_unfed)
    else:  # it loads in its main thread, as it may also do at length before its first step
        loops = is_seen and progress.has_stepped and case.is_overdue
    return Row(Phase.SPINNING, _stall(case, tuning.LOOP_FACTOR, "it uses the CPU"), long.now.seconds) if loops else None


def _paused(case: Case, job: Job, vitals: Vitals) -> Row | None:
    """Work that is known to be no training, and so is no slowdown."""
    if declared := case.declared:
        lasted = case.frame.wall_time - declared.since_wall_time
        if lasted < declared.allowed_seconds(case.thresholds.wait_seconds):
            return Row(Phase.OTHER_WORK, Allowance(reason=f"its probe declared its {declared.name}"))
    is_serving = case.kind in kinds.SERVING
    return Row(Phase.OTHER_WORK, Allowance(reason="nothing shows that it trains")) if is_serving else None


def _working(case: Case, vitals: Vitals) -> Row:
    limits, run = case.thresholds, case.run
    if run.progress.pace is None and (vitals.usual is None or not at_least(vitals.load, tuning.USUAL_RATIO)):
        return Row(Phase.OTHER_WORK if vitals.usual else Phase.STARTING, Allowance(reason="it has logged no step"))
    # Time spent in a hang does not count, since a buffered log is as late after one.
    is_late = run.readable and case.verdict.silent_seconds > case.overdue_seconds
    low = tuning.USUAL_RATIO if case.verdict.alert else tuning.CRAWL_RATIO
    has_fallen = case.checks.test(check.LOAD, vitals.load, low)
    if not (is_late or case.logs_other_work or (has_fallen and not case.has_just_stepped)):
        return Row(Phase.TRAINING, Allowance(reason="it trains"))
    if not (run.readable and run.progress.pace and run.progress.pace.segments):
        return Row(Phase.OTHER_WORK, Allowance(reason="its log has shown no pace to hold it to"))
    ceiling = max(
        Allowance(limits.busy_stall_seconds, "busy_stall_seconds"),
        Allowance(tuning.CEILING_GAPS * run.longest_wait_seconds, f"{tuning.CEILING_GAPS} times its longest pause"),
    )
    return Row(Phase.OTHER_WORK, ceiling)
