"""One tick of the judge: it finds the rule that fits, runs the job's timer, and opens or ends its alert."""

import math
from dataclasses import replace

from tfwatchd.core import tuning
from tfwatchd.core.frame.missing import at_most
from tfwatchd.core.incidents import Alert
from tfwatchd.core.judge import bottlenecks, excuses, habits, rules
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.verdict import DEGRADED, IDLE, Phase, RuleMatch, Verdict

# Ten ticks of 3 s may add up to a little under 30 s, which must not cost an eleventh.
JITTER_SECONDS = 0.2


def advance(case: Case) -> Verdict:
    """The next verdict, with the alert that it had."""
    before = case.verdict
    now = case.frame.monotonic_seconds
    rule, match = rules.first_that_fits(case)
    tick = max(0, case.watched_seconds - before.watched_seconds)
    is_idle = rule.phase in IDLE
    was_idle = before.phase in IDLE
    age = min(now - case.run.arrived_monotonic_seconds, case.silence_seconds)
    silent_seconds = age
    if age > tick:
        silent_seconds = before.silent_seconds if is_idle else before.silent_seconds + tick
    seconds = silent_seconds if rule.phase is Phase.OTHER_WORK else _timer(case, rule.phase, match, tick)

    remembered = before
    if was_idle and (not is_idle or seconds < before.seconds):
        remembered = habits.note_pause(case, before)
    remembered = habits.note_step(case, remembered)
    usage = case.focus.usage
    is_fault = is_idle and bottlenecks.any_stops(case.focus)
    timeout = habits.lengthen(match.timeout, remembered, now) if is_idle and not is_fault else match.timeout

    is_unwell = before.alert or (is_idle and rule.phase is not Phase.POLLING) or rule.phase in DEGRADED
    is_planned = rule.phase is Phase.TRAINING or (rule.phase is Phase.SLOW and math.isinf(timeout.seconds))
    is_hampered = at_most(usage.load, tuning.UNCHANGED_RATIO) or bottlenecks.slowed_gpu(case.focus)
    updates_baseline = before.alert is None and not bottlenecks.swaps(usage)
    return replace(
        remembered,
        rule=rule.number,
        phase=rule.phase,
        seconds=seconds,
        watched_seconds=case.watched_seconds,
        silent_seconds=silent_seconds,
        unwell_monotonic_seconds=now if is_unwell else before.unwell_monotonic_seconds,
        pause_is_explained=is_idle and (is_fault or before.pause_is_explained or _is_explained(case, match)),
        updates_baseline=updates_baseline,
        accepts_slower_rate=updates_baseline and is_planned and not is_hampered,
        timeout=timeout,
        checks=case.checks,
    )


def _timer(case: Case, phase: Phase, match: RuleMatch, tick: float) -> float:
    before = case.verdict
    goes_on = phase is before.phase or any({phase, before.phase} <= group for group in (IDLE, DEGRADED))
    timed = before.seconds + tick if goes_on else match.window_seconds
    seconds = max(timed, match.logged_seconds)
    return min(seconds, case.silence_seconds) if phase in IDLE or phase is Phase.STARTING else seconds


def _is_explained(case: Case, match: RuleMatch) -> bool:
    """Such a pause must not teach us to wait as long for a hang."""
    return math.isinf(match.timeout.seconds) or bool(case.chain.end.blocker or case.pause or excuses.person(case))


def due_alert(verdict: Verdict) -> Alert | None:
    return verdict.next_alert if verdict.seconds + JITTER_SECONDS >= verdict.timeout.seconds else None


def decide(case: Case, may_fire: bool) -> Verdict:
    """A stall is worse news than a slowdown, and takes its place. Only training ends either."""
    verdict = case.verdict
    now = case.frame.monotonic_seconds
    due = due_alert(case.verdict)
    if due and may_fire and (verdict.alert is None or (due is Alert.STALLED and verdict.alert is not due)):
        has_fallen = verdict.phase in IDLE or at_most(case.focus.usage.load, tuning.USUAL_RATIO)
        return replace(verdict, alert=due, changed_monotonic_seconds=now, load_fell=has_fallen, updates_baseline=False)
    if verdict.alert is None or due is verdict.alert:
        return verdict
    has_stepped = now - case.silence_seconds > verdict.changed_monotonic_seconds - case.thresholds.stall_seconds / 2
    # A writer may hold the new steps back for an epoch. But where the load never fell, an evaluation looks the same.
    is_proven = verdict.load_fell or case.silence_seconds < verdict.seconds
    is_well = verdict.phase is Phase.TRAINING and verdict.seconds >= case.thresholds.recover_seconds and is_proven
    has_finished = not case.trains and case.job.closed_seconds < case.age_of(verdict.changed_monotonic_seconds)
    is_over = is_well or has_finished or (verdict.alert is Alert.STALLED and has_stepped)
    return replace(verdict, alert=None, changed_monotonic_seconds=now) if is_over else verdict
