"""One tick of the judge: it classifies a job, runs its timer against its allowance, and opens or ends its alert."""

import math
from dataclasses import replace

from tfwatchd.core import tuning
from tfwatchd.core.frame.missing import Missing, at_most
from tfwatchd.core.incidents import Alert
from tfwatchd.core.judge import kinds, phase, strains
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.verdict import DEGRADED, IDLE, Allowance, Pause, Phase, Row, Verdict
from tfwatchd.core.text import duration

MAX_PAUSES = 8
# Ten ticks of 3 s may add up to a little under 30 s, which must not cost an eleventh.
JITTER_SECONDS = 0.2


def advance(case: Case) -> Verdict:
    """The next verdict, with the alert that it had."""
    before, now, row = case.verdict, case.frame.monotonic_seconds, phase.classify(case)
    tick, vitals = max(0, case.watched_seconds - before.watched_seconds), case.focus.vitals
    is_idle, was_idle = row.phase in IDLE, before.phase in IDLE
    age = min(now - case.run.arrived_monotonic_seconds, case.silence_seconds)
    silent_seconds = age if age <= tick else before.silent_seconds + (0 if is_idle else tick)
    goes_on = row.phase is before.phase or any({row.phase, before.phase} <= group for group in (IDLE, DEGRADED))
    seconds = max(before.seconds + tick if goes_on else row.window_seconds, row.logged_seconds)
    if is_idle or row.phase is Phase.STARTING:
        seconds = min(seconds, case.silence_seconds)
    elif row.phase is Phase.OTHER_WORK:
        seconds = silent_seconds
    pauses = _remember(case) if was_idle and (not is_idle or seconds < before.seconds) else before.pauses
    is_fault = is_idle and vitals is not None and strains.any_stops(case.focus, vitals)
    row = _excused(case, row, pauses, is_fault) if is_idle else row
    is_explained = math.isinf(row.allowance.seconds) or bool(case.declared or (case.chain and case.chain.end.blocker))
    is_unwell = before.alert or (is_idle and row.phase is not Phase.POLLING) or row.phase in DEGRADED
    is_planned = row.phase is Phase.TRAINING or (row.phase is Phase.SLOW and math.isinf(row.allowance.seconds))
    is_hampered = vitals and (at_most(vitals.load, tuning.UNCHANGED_RATIO) or strains.slowed_gpu(case, vitals))
    teaches = before.alert is None and not (vitals and strains.swaps(vitals))
    return replace(
        before,
        phase=row.phase,
        seconds=seconds,
        watched_seconds=case.watched_seconds,
        silent_seconds=silent_seconds,
        unwell_monotonic_seconds=now if is_unwell else before.unwell_monotonic_seconds,
        pauses=pauses,
        is_no_habit=is_idle and (is_fault or is_explained or (was_idle and before.is_no_habit)),
        teaches=teaches,
        may_adopt=teaches and is_planned and not is_hampered,
        allowance=row.allowance,
        checks=case.checks,
    )


def _excused(case: Case, row: Row, pauses: tuple[Pause, ...], is_fault: bool) -> Row:
    """The largest allowance counts."""
    excuse = kinds.excuse(case, case.job) if case.job and case.trains else None
    if excuse and (math.isinf(excuse.seconds) or not is_fault):
        row = Row(Phase.WAITING, max(row.allowance._replace(waits_for=excuse.waits_for), excuse))
    now = case.frame.monotonic_seconds
    habit = max((each for each in pauses if each.habit_until_monotonic_seconds > now), default=None)
    if habit and not is_fault and tuning.HABIT_FACTOR * habit.seconds > row.allowance.seconds:
        lasts = duration(habit.habit_until_monotonic_seconds - now)
        reason = f"it has a habit of pausing for {duration(habit.seconds)}, forgotten in {lasts} unless it recurs"
        return Row(row.phase, Allowance(tuning.HABIT_FACTOR * habit.seconds, reason, row.allowance.waits_for))
    return row


def _remember(case: Case) -> tuple[Pause, ...]:
    """A pause that has ended. Before the job has a usual rate, one between two steps is part of how it works."""
    before, now = case.verdict, case.frame.monotonic_seconds
    seconds, factor = before.seconds, tuning.HABIT_FACTOR
    if before.is_no_habit or not case.thresholds.stall_seconds / factor < seconds <= tuning.MAX_HABIT_SECONDS:
        return before.pauses
    like = [each for each in before.pauses if seconds / factor <= each.seconds <= seconds * factor]
    is_new = before.alert is None and case.run.progress.pace and isinstance(case.run.baseline.steps_per_second, Missing)
    period = now - like[-1].ended_monotonic_seconds if like else 2 * seconds if is_new else 0
    others = (each for each in before.pauses if each not in like)
    return (*others, Pause(seconds, now, now + tuning.HABIT_MISSES * period))[-MAX_PAUSES:]


def due_alert(verdict: Verdict) -> Alert | None:
    return verdict.next_alert if verdict.seconds + JITTER_SECONDS >= verdict.allowance.seconds else None


def decide(case: Case, may_fire: bool) -> Verdict:
    """A stall is worse news than a slowdown, and takes its place. Only training ends either."""
    verdict, now, due = case.verdict, case.frame.monotonic_seconds, due_alert(case.verdict)
    if due and may_fire and (verdict.alert is None or (due is Alert.STALLED and verdict.alert is not due)):
        vitals = case.focus.vitals
        has_fallen = verdict.phase in IDLE or (vitals is not None and at_most(vitals.load, tuning.USUAL_RATIO))
        return replace(verdict, alert=due, changed_monotonic_seconds=now, load_fell=has_fallen, teaches=False)
    if verdict.alert is None or due is verdict.alert:
        return verdict
    has_stepped = now - case.silence_seconds > verdict.changed_monotonic_seconds - case.thresholds.stall_seconds / 2
    # A writer may hold the new steps back for an epoch. But where the load never fell, an evaluation looks the same.
    is_proven = verdict.load_fell or case.silence_seconds < verdict.seconds
    is_well = verdict.phase is Phase.TRAINING and verdict.seconds >= case.thresholds.recover_seconds and is_proven
    has_finished = (
        not case.trains and case.job is not None and case.job.closed_seconds < now - verdict.changed_monotonic_seconds
    )
    is_over = is_well or has_finished or (verdict.alert is Alert.STALLED and has_stepped)
    return replace(verdict, alert=None, changed_monotonic_seconds=now) if is_over else verdict
