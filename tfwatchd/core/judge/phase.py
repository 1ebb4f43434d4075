"""What a job is doing. The first row that matches counts, and it also says for how long the job may do that."""

import math
from collections.abc import Callable, Sequence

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
    for row in _STALLS:
        if found := row(case, job, vitals):
            return found
    return _paused(case) or slowdowns.match(case) or _working(case, job, vitals)


def _stall(case: Case, factor: float, why: str = "") -> Allowance:
    setting = "stall_seconds" if factor == 1 else f"{factor:g} times stall_seconds"
    return Allowance(factor * case.thresholds.stall_seconds, f"{setting}, since {why}" if why else setting)


def _exiting(case: Case, job: Job, vitals: Vitals) -> Row | None:
    if case.trains:
        return None
    if not case.has_log:
        return Row(Phase.WAITING, Allowance(reason="it is another user's, and has no log"))
    if not vitals.is_quiet:
        return Row(Phase.OTHER_WORK, Allowance(reason="it has finished training"))
    if case.chain and case.chain.top.within is Doing.EXITING and job.idle_seconds_by_gpu:
        return Row(Phase.EXITING, _stall(case, tuning.LOOP_FACTOR, "it holds a GPU while it exits"), vitals.now.seconds)
    return Row(
        Phase.EXITING,
        Allowance(reason="it has finished training, and is not seen to hold a GPU while it exits"),
        vitals.now.seconds,
    )


def _suspended(case: Case, job: Job, vitals: Vitals) -> Row | None:
    return Row(Phase.SUSPENDED, _stall(case, 1), job.samples[-1].seconds) if job.is_stopped else None


def _spinning(case: Case, job: Job, vitals: Vitals) -> Row | None:
    if case.silence_seconds < case.shortest_seconds or not vitals.spinning_gpus:
        return None
    # A rank that waits in a collective burns a core too, but its GPU spins.
    if any(at_least(rank.now.cpu_cores, tuning.WORKING_CORES) and not rank.spinning_gpus for rank in case.ranks):
        return None
    is_new = vitals.usual or case.is_overdue
    allowed = _stall(case, tuning.SPIN_FACTOR) if is_new else _stall(case, tuning.UNKNOWN_FACTOR, _UNSEEN)
    return Row(Phase.SPINNING, allowed, vitals.now.seconds)


def _blocked(case: Case, job: Job, vitals: Vitals) -> Row | None:
    if case.silence_seconds < case.shortest_seconds or not (vitals.is_quiet and vitals.main_sleeps):
        return None
    # It may train lightly in another thread, or sleep between its steps.
    is_dead = at_most(vitals.now.cpu_cores, tuning.PULSE_CORES) and not vitals.on_a_timer
    lead = case.run.progress.lead
    is_late = case.is_overdue or (
        vitals.on_a_timer and lead and case.silence_seconds > tuning.OVERDUE_GAPS * lead.gap_seconds
    )
    is_new = vitals.usual or (
        case.has_log and (is_dead or is_late or job.busy_seconds >= case.thresholds.stall_seconds / 2)
    )
    return Row(
        Phase.BLOCKED, _stall(case, 1) if is_new else _stall(case, tuning.UNKNOWN_FACTOR, _UNSEEN), vitals.now.seconds
    )


def _polling(case: Case, job: Job, vitals: Vitals) -> Row | None:
    """Quiet, but the main thread ticks. Its ticks may be slow steps that a buffered log has yet to show."""
    main, share = known(vitals.now.main_cpu_cores) or 0, known(vitals.share("main_cpu_cores"))
    if case.silence_seconds < case.shortest_seconds or not vitals.is_quiet or main > tuning.BACKGROUND_CORES:
        return None
    allowed, lead = _stall(case, tuning.POLL_FACTOR, "its ticks may be slow steps"), case.run.progress.lead
    stirs = vitals.gpu_load > 0 if vitals.gpu_load is not None else vitals.helpers_sleep is False
    if vitals.helpers_sleep and not stirs:
        return Row(Phase.POLLING, _stall(case, 1), vitals.now.seconds)
    if stirs and case.may_be_stepping(vitals):
        return None
    has_fallen = share is not None and share <= (tuning.SLOWED_RATIO if vitals.on_a_timer else tuning.STOPPED_RATIO)
    if vitals.gpu_load == 0 or (has_fallen and at_least(vitals.usually("main_cpu_cores"), tuning.STEPPING_CORES)):
        # Part of each wait for the log was our own.
        held = max(
            case.overdue_seconds / tuning.OVERDUE_GAPS - job.tick_seconds, lead.gap_seconds if lead else math.inf
        )
        due = max(case.thresholds.stall_seconds, tuning.UNLOGGED_FACTOR * held / share if share else math.inf)
        is_plausible = vitals.gpu_load is None and share and share > tuning.STOPPED_RATIO
        if due < allowed.seconds or is_plausible:
            allowed = Allowance(
                min(due, case.thresholds.busy_stall_seconds), "slow steps would have been logged by then"
            )
        return Row(Phase.POLLING, allowed, vitals.now.seconds)
    # With no fall to show, the log must be overdue, or minutes of real work must have shown what training is like.
    worked = vitals.usual is None and job.busy_seconds >= 4 * case.thresholds.stall_seconds
    if main <= tuning.STEPPING_CORES and (worked or not case.may_be_stepping(vitals)):
        return Row(Phase.POLLING, allowed if worked or case.run.seen_advancing else _stall(case, 1), vitals.now.seconds)
    if main <= tuning.STEPPING_CORES and vitals.usual is None and lead:
        seconds = min(
            case.overdue_seconds + allowed.seconds,
            math.inf if lead.gap_seconds < math.inf else case.thresholds.busy_stall_seconds,
        )
        return Row(Phase.STARTING, Allowance(seconds, "its log will be overdue by then"), case.silence_seconds)
    return None


def _looping(case: Case, job: Job, vitals: Vitals) -> Row | None:
    """The input pipeline burns CPU time, but reads, keeps and delivers nothing."""
    focus, long = case.focus, case.focus.fruitless
    if long is None:
        return None
    waited = focus.profile.input_wait_ratio if focus.profile else None
    seen = (
        None
        if waited is None or known(waited) is None
        else case.checks.test(check.SAMPLED_WAIT, waited, tuning.LOOP_WAIT_RATIO)
    )
    progress = case.run.progress
    has_stepped = bool(progress.pace and (progress.pace.segments or progress.pace.open))
    if at_most(long.now.main_cpu_cores, tuning.PULSE_CORES):
        workers = (known(long.now.loader_demand_ratio) or 0) * len(long.reading.loader_pids)
        has_stopped = at_most(long.load, tuning.STOPPED_RATIO) or (long.usual is None and not has_stepped)
        loops = seen or (has_stopped and (bool(progress.graph) or (seen is None and workers >= tuning.WORKING_CORES)))
    else:  # it loads in its main thread, as it may also do at length before its first step
        loops = bool(seen) and has_stepped and case.is_overdue
    return Row(Phase.SPINNING, _stall(case, tuning.LOOP_FACTOR, "it uses the CPU"), long.now.seconds) if loops else None


def _paused(case: Case) -> Row | None:
    """Work that is known to be no training, and so is no slowdown."""
    if (declared := case.declared) and case.frame.wall_time - declared.since_wall_time < declared.allowed_seconds(
        case.thresholds.wait_seconds
    ):
        return Row(Phase.OTHER_WORK, Allowance(reason=f"its probe declared its {declared.name}"))
    if case.kind in kinds.SERVING:
        return Row(Phase.OTHER_WORK, Allowance(reason="nothing shows that it trains"))
    return None


def _working(case: Case, job: Job, vitals: Vitals) -> Row:
    limits, run = case.thresholds, case.run
    if run.progress.pace is None and (vitals.usual is None or not at_least(vitals.load, tuning.USUAL_RATIO)):
        return Row(Phase.OTHER_WORK if vitals.usual else Phase.STARTING, Allowance(reason="it has logged no step"))
    # Time spent in a hang does not count, since a buffered log is as late after one.
    is_late = run.readable and case.verdict.silent_seconds > case.overdue_seconds
    has_fallen = case.checks.test(check.LOAD, vitals.load, tuning.USUAL_RATIO)
    if not (is_late or case.logs_other_work or (has_fallen and not case.has_just_stepped)):
        return Row(Phase.TRAINING, Allowance(reason="it trains"))
    if not (run.readable and run.progress.pace and run.progress.pace.segments):
        return Row(Phase.OTHER_WORK, Allowance(reason="its log has shown no pace to hold it to"))
    ceiling = max(
        Allowance(limits.busy_stall_seconds, "busy_stall_seconds"),
        Allowance(tuning.CEILING_GAPS * run.longest_wait_seconds, f"{tuning.CEILING_GAPS} times its longest pause"),
    )
    return Row(Phase.OTHER_WORK, ceiling)


_UNSEEN = "it has not been seen to train"
_STALLS: Sequence[Callable[[Case, Job, Vitals], Row | None]] = (
    _exiting,
    _suspended,
    _spinning,
    _blocked,
    _polling,
    _looping,
)
