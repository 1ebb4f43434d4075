"""One tick of the judge: it finds the rule that fits, runs the job's timer, and opens or ends its alert."""

import math
from dataclasses import replace

from tfwatchd.core import tuning
from tfwatchd.core.frame.missing import (
    at_most,
)
from tfwatchd.core.incidents import Alert
from tfwatchd.core.judge import bottlenecks, excuses, habits, rules
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.verdict import DEGRADED, IDLE, Phase, RuleMatch, Timeout, Verdict

# Ten ticks of 3 s may add up to a little under 30 s, which must not cost an eleventh.
JITTER_SECONDS = 0.2
# A wait for the log that spans one of these is no usual wait. A job may poll by design.
_UNWELL = (IDLE | DEGRADED) - {Phase.POLLING}


def advance(case: Case) -> Verdict:
    """The next verdict, with the alert that it had."""
    before = case.verdict
    rule, match = rules.first_that_fits(case)
    tick = max(0, case.watched_seconds - before.watched_seconds)
    silent_seconds = _silent_seconds(case, rule.phase, tick)
    verdict = replace(
        before,
        rule=rule.number,
        phase=rule.phase,
        seconds=silent_seconds if rule.phase is Phase.OTHER_WORK else _timer(case, rule.phase, match, tick),
        watched_seconds=case.watched_seconds,
        silent_seconds=silent_seconds,
        pause_is_explained=False,
        timeout=match.timeout,
        checks=case.checks,
    )
    if verdict.idle_seconds < before.idle_seconds:
        verdict = habits.note_pause(case, verdict)
    verdict = habits.note_step(case, verdict)
    if verdict.phase in IDLE:
        verdict = _with_habits(case, verdict)
    return _with_what_may_be_learned(case, verdict)


def _silent_seconds(case: Case, phase: Phase, tick: float) -> float:
    age = min(case.age_of(case.run.arrived_monotonic_seconds), case.silence_seconds)
    if age <= tick:
        return age
    return case.verdict.silent_seconds if phase in IDLE else case.verdict.silent_seconds + tick


def _timer(case: Case, phase: Phase, match: RuleMatch, tick: float) -> float:
    before = case.verdict
    phases = {phase, before.phase}
    goes_on = phase is before.phase or phases <= IDLE or phases <= DEGRADED
    timed = before.seconds + tick if goes_on else match.window_seconds
    seconds = max(timed, match.logged_seconds)
    return min(seconds, case.silence_seconds) if phase in (*IDLE, Phase.STARTING) else seconds


def _with_habits(case: Case, verdict: Verdict) -> Verdict:
    if bottlenecks.any_stops(case.focus):
        return replace(verdict, pause_is_explained=True)
    timeout = habits.lengthen(verdict.timeout, verdict, case.frame.monotonic_seconds)
    is_explained = case.verdict.pause_is_explained or _is_explained(case, verdict.timeout)
    return replace(verdict, timeout=timeout, pause_is_explained=is_explained)


def _with_what_may_be_learned(case: Case, verdict: Verdict) -> Verdict:
    usage = case.focus.usage
    if verdict.alert or verdict.phase in _UNWELL:
        verdict = replace(verdict, unwell_monotonic_seconds=case.frame.monotonic_seconds)
    if verdict.alert or bottlenecks.swaps(usage):
        return replace(verdict, updates_baseline=False, accepts_slower_rate=False)
    is_planned = verdict.phase in (Phase.TRAINING, Phase.SLOW) and math.isinf(verdict.timeout.seconds)
    is_hampered = at_most(usage.load, tuning.UNCHANGED_RATIO) or bottlenecks.slowed_gpu(case.focus)
    return replace(verdict, updates_baseline=True, accepts_slower_rate=is_planned and not is_hampered)


def _is_explained(case: Case, timeout: Timeout) -> bool:
    """Such a pause must not teach us to wait as long for a hang."""
    return math.isinf(timeout.seconds) or bool(case.chain.end.blocker or case.pause or excuses.person(case))


def due_alert(verdict: Verdict) -> Alert | None:
    return verdict.next_alert if verdict.seconds + JITTER_SECONDS >= verdict.timeout.seconds else None


def _looks_well(case: Case) -> bool:
    """A rank with no log and no GPU never shows more than that it works."""
    phase = case.verdict.phase
    return phase is Phase.TRAINING or (phase is Phase.STARTING and not (case.job.has_log or case.holds_a_gpu))


def decide(case: Case, may_fire: bool) -> Verdict:
    """A stall is worse news than a slowdown, and takes its place. Only training ends either."""
    verdict = case.verdict
    now = case.frame.monotonic_seconds
    due = due_alert(case.verdict)
    if due is verdict.alert:
        return verdict
    if may_fire and (verdict.alert is None or due is Alert.STALLED):
        has_fallen = verdict.phase in IDLE or at_most(case.focus.usage.load, tuning.USUAL_RATIO)
        return replace(verdict, alert=due, changed_monotonic_seconds=now, load_fell=has_fallen, updates_baseline=False)
    if verdict.alert is None:
        return verdict
    has_stepped = now - case.silence_seconds > verdict.changed_monotonic_seconds - case.thresholds.stall_seconds / 2
    # A writer may hold the new steps back for an epoch. But where the load never fell, an evaluation looks the same.
    is_proven = verdict.load_fell or case.silence_seconds < verdict.seconds
    is_well = _looks_well(case) and verdict.seconds >= case.thresholds.recover_seconds and is_proven
    has_finished = not case.trains and case.job.closed_seconds < case.age_of(verdict.changed_monotonic_seconds)
    is_over = is_well or has_finished or (verdict.alert is Alert.STALLED and has_stepped)
    return replace(verdict, alert=None, changed_monotonic_seconds=now) if is_over else verdict
