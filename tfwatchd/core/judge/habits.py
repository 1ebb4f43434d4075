"""Pauses that are part of how a job works, and so lengthen its timeout."""

from dataclasses import replace

from tfwatchd.core import tuning
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.verdict import Pause, Timeout, Verdict
from tfwatchd.core.text import duration

MAX_PAUSES = 8


def lengthen(timeout: Timeout, verdict: Verdict, now: float) -> Timeout:
    habits = [(verdict.step_pause_seconds, "it has paused for {} in each step")]
    for pause in verdict.pauses:
        # Another host's long saves do not excuse a rank that is stuck here.
        if pause.habit_until_monotonic_seconds > now and pause.was_for_other_hosts == timeout.is_for_other_hosts:
            lasts = duration(pause.habit_until_monotonic_seconds - now)
            habits.append((pause.seconds, f"it often pauses for {{}}; this allowance ends in {lasts}"))
    seconds, reason = max(habits)
    longer = timeout._replace(seconds=tuning.HABIT_FACTOR * seconds, reason=reason.format(duration(seconds)))
    return max(timeout, longer)


def note_pause(case: Case, verdict: Verdict) -> Verdict:
    """The case's own verdict is the last of a pause that has just ended."""
    seconds = case.verdict.seconds
    if verdict.alert is None:
        verdict = replace(verdict, pause_in_step_seconds=max(verdict.pause_in_step_seconds, seconds))
    factor = tuning.HABIT_FACTOR
    shortest = case.thresholds.stall_seconds / factor
    if case.verdict.pause_is_explained or not shortest < seconds <= tuning.MAX_HABIT_SECONDS:
        return verdict
    now = case.frame.monotonic_seconds
    is_for_others = case.verdict.timeout.is_for_other_hosts
    of_its_kind = [pause for pause in verdict.pauses if pause.was_for_other_hosts == is_for_others]
    alike = [pause for pause in of_its_kind if seconds / factor <= pause.seconds <= seconds * factor]
    others = [pause for pause in verdict.pauses if pause not in alike]
    period = now - alike[-1].ended_monotonic_seconds if alike else 0
    pause = Pause(seconds, now, now + tuning.HABIT_MISSES * period, is_for_others)
    return replace(verdict, pauses=(*others, pause)[-MAX_PAUSES:])


def note_step(case: Case, verdict: Verdict) -> Verdict:
    """A pause that came in each step so far is expected in the next."""
    step = case.run.progress.step
    if step in (None, verdict.step):
        return verdict
    came_again = verdict.step_pause_seconds > 0 and verdict.pause_in_step_seconds > 0
    holds = verdict.step is None or came_again
    seconds = max(verdict.step_pause_seconds, verdict.pause_in_step_seconds) if holds else 0
    return replace(verdict, step=step, step_pause_seconds=seconds, pause_in_step_seconds=0)
