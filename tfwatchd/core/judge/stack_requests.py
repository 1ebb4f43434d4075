"""When a job's stacks are asked for."""

import math
from dataclasses import replace

from tfwatchd.core import tuning
from tfwatchd.core.frame.missing import (
    at_most,
    known,
)
from tfwatchd.core.frame.stacks import Request, Stacks
from tfwatchd.core.history.progress import seconds_of
from tfwatchd.core.judge import check
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.verdict import Phase

SOURCE = "stacks"
# An alert waits no longer for stacks. They are usually asked for long before it.
MAX_DELAY_SECONDS = 4
ROUTINE_SECONDS = 300
BUSY_ROUTINE_SECONDS = 1800
AGAIN_SECONDS = 120
BUSY_GPU_RATIO = 0.8
# A burst must span several steps, and a DataLoader's workers deliver in rounds.
MIN_STEPS = 8
MIN_BURST_SECONDS = 2
MAX_BURST_SECONDS = 15


def wanted(case: Case) -> Request | None:
    if not case.job.samples or not any(source.name == SOURCE for source in case.frame.sources):
        return None
    return _dump(case) if _needs_a_dump(case) else _burst(case)


def noted(case: Case, request: Request) -> Stacks:
    now = case.frame.monotonic_seconds
    stacks = case.job.stacks
    if request.pid is None:
        return replace(stacks, dump_asked=now)
    has_fallen = bool(case.slow_segments) or at_most(case.focus.usage.load, tuning.USUAL_RATIO)
    return replace(stacks, profile_asked=now, was_slow=has_fallen and not request.is_routine)


def is_awaited(case: Case, request: Request | None) -> bool:
    """Whether stacks are on their way that may name the cause of a new alert."""
    job = case.job
    now = case.frame.monotonic_seconds
    stacks = noted(case, request) if request and not request.is_routine else job.stacks
    if _needs_a_dump(case):
        asked = stacks.dump_asked
        dump = case.dump_of_pause(case.verdict)
        is_answered = dump is not None and not dump.is_draft
    else:
        asked = stacks.profile_asked
        is_answered = bool(case.focus.profile.shares) or stacks.last_profile.monotonic_seconds >= asked
    return not is_answered and now + job.tick_seconds / job.reading.ticks - asked <= MAX_DELAY_SECONDS


def _needs_a_dump(case: Case) -> bool:
    """A stack that keeps moving takes a burst."""
    return case.verdict.idle_seconds > 0 and not case.loops


def _dump(case: Case) -> Request | None:
    """One shortly before the alert. A job that seems to wait gets an early one too, which may show otherwise."""
    verdict = case.verdict
    lead = case.thresholds.stall_seconds / 2
    due = verdict.timeout.seconds - lead
    if verdict.phase is Phase.WAITING and verdict.seconds < due < math.inf:
        due = lead
    unasked_seconds = case.age_of(case.job.stacks.dump_asked) - case.job.tick_seconds
    return Request(case.subject) if verdict.alert is None and 0 <= verdict.seconds - due < unasked_seconds else None


def _burst(case: Case) -> Request | None:
    if case.pause:
        return None
    verdict = case.verdict
    slow_seconds = verdict.slow_seconds
    # A burst takes a while, so it begins before the log is sure of a slowdown. One slow interval is a checkpoint.
    if verdict.phase is Phase.TRAINING and len(case.slow_segments) > 1:
        slow_seconds = seconds_of(case.slow_segments)
    is_routine = verdict.phase is Phase.TRAINING and not slow_seconds
    usage = case.focus.usage
    if not _burst_is_due(case, is_routine, slow_seconds):
        return None
    seconds = MAX_BURST_SECONDS
    if (is_routine or slow_seconds) and (rate := known(case.run.progress.steps_per_second)):
        steps = max(MIN_STEPS, 2 * len(usage.reading.loader_pids))
        seconds = min(seconds, math.ceil(steps / rate))
    if slow_seconds and not verdict.alert:  # it must be back, and parsed, before the alert is due
        allowed = case.thresholds.slow_seconds
        if slow_seconds >= allowed:
            allowed *= tuning.UNLOGGED_FACTOR
        seconds = min(seconds, int(0.6 * (allowed - slow_seconds)))
    return Request(case.subject, usage.reading.pid, max(MIN_BURST_SECONDS, seconds), is_routine)


def _burst_is_due(case: Case, is_routine: bool, slow_seconds: float) -> bool:
    job = case.job
    verdict = case.verdict
    limits = case.thresholds
    age = case.age_of(job.stacks.profile_asked)
    if is_routine:
        is_busy = job.latest.idlest_gpu_ratio >= BUSY_GPU_RATIO
        again: float = BUSY_ROUTINE_SECONDS if is_busy else ROUTINE_SECONDS
        return age >= again and known(case.run.progress.steps_per_second) is not None
    if slow_seconds:
        only_by_stacks = case.checks.met(check.SAMPLED_WAIT) is not None and not job.stacks.was_slow
        again = AGAIN_SECONDS if verdict.alert else 0.75 * limits.slow_seconds  # one burst may meet an evaluation
        return limits.slow_seconds / 4 <= slow_seconds < age or (only_by_stacks and age >= again)
    shortest = 0.75 * AGAIN_SECONDS if case.loops else ROUTINE_SECONDS
    again = max(shortest, verdict.seconds / 2)
    # With no log, only its stacks can show that it trains again.
    is_open = verdict.alert is None or not job.has_log
    return is_open and case.focus.fruitless is not None and age >= min(again, case.silence_seconds)
