"""When a job's stacks are asked for."""

import math
from dataclasses import replace

from tfwatchd.core import tuning
from tfwatchd.core.frame.missing import at_most, known
from tfwatchd.core.frame.stacks import Request, Stacks
from tfwatchd.core.history.jobs import Job
from tfwatchd.core.judge import check, kinds
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.verdict import Phase

SOURCE = "stacks"
# An alert waits no longer for stacks. They are usually asked for long before it.
MAX_DELAY_SECONDS = 4
ROUTINE_SECONDS, BUSY_ROUTINE_SECONDS, AGAIN_SECONDS = 300, 1800, 120
BUSY_GPU_RATIO = 0.8
# A burst must span several steps, and a DataLoader's workers deliver in rounds.
MIN_STEPS, MIN_BURST_SECONDS, MAX_BURST_SECONDS = 8, 2, 15


def wanted(case: Case) -> Request | None:
    if case.job is None or not any(source.name == SOURCE for source in case.frame.sources):
        return None
    return (_dump if _needs_a_dump(case) else _burst)(case, case.job)


def noted(case: Case, stacks: Stacks, request: Request) -> Stacks:
    now, vitals = case.frame.monotonic_seconds, case.focus.vitals
    if request.pid is None:
        return replace(stacks, dump_asked=now)
    has_fallen = bool(case.slow_segments) or (vitals is not None and at_most(vitals.load, tuning.USUAL_RATIO))
    return replace(stacks, profile_asked=now, was_slow=has_fallen and not request.is_routine)


def is_awaited(case: Case, request: Request | None) -> bool:
    """Whether stacks are on their way that may name the cause of a new alert."""
    job, now, dump = case.job, case.frame.monotonic_seconds, case.dump
    if job is None or (dump and not dump.is_draft if _needs_a_dump(case) else case.focus.profile):
        return False
    asked = job.stacks.dump_asked if _needs_a_dump(case) else job.stacks.profile_asked
    if request and not request.is_routine:
        asked = now
    elif not _needs_a_dump(case) and job.stacks.profile and job.stacks.profile.monotonic_seconds >= asked:
        return False
    return now + job.tick_seconds / job.reading.ticks - asked <= MAX_DELAY_SECONDS


def _needs_a_dump(case: Case) -> bool:
    """A stack that keeps moving takes a burst."""
    return case.verdict.idle_seconds > 0 and not case.loops


def _dump(case: Case, job: Job) -> Request | None:
    verdict, lead = case.verdict, case.thresholds.stall_seconds / 2
    times = [verdict.timeout.seconds - lead]
    if verdict.phase is Phase.WAITING and math.isfinite(verdict.timeout.seconds):
        times.append(lead)  # it may show that the job waits for nobody
    since = verdict.seconds - max((each for each in times if each <= verdict.seconds), default=-math.inf)
    is_due = verdict.alert is None and case.frame.monotonic_seconds - job.stacks.dump_asked > since + job.tick_seconds
    return Request(case.subject) if is_due and math.isfinite(since) else None


def _burst(case: Case, job: Job) -> Request | None:
    verdict, limits, age = case.verdict, case.thresholds, case.frame.monotonic_seconds - job.stacks.profile_asked
    if not (job.samples and case.trains) or case.kind in kinds.SERVING:
        return None
    # A burst takes a while, so it begins before the log is sure of a slowdown. One slow interval is a checkpoint.
    logged = case.slow_segments if verdict.phase is Phase.TRAINING and case.slow_segments[1:] else ()
    slow_seconds = verdict.slow_seconds or sum(each.seconds for each in logged)
    is_routine = verdict.phase is Phase.TRAINING and not slow_seconds
    if is_routine:
        has_rate = known(case.run.progress.steps_per_second) is not None
        is_busy = min(job.samples[-1].gpu_utilization_ratio.values(), default=0) >= BUSY_GPU_RATIO
        is_due = age >= (BUSY_ROUTINE_SECONDS if is_busy else ROUTINE_SECONDS) and has_rate
    elif slow_seconds:
        only_by_stacks = case.checks.met(check.SAMPLED_WAIT) is not None and not job.stacks.was_slow
        again = AGAIN_SECONDS if verdict.alert else 0.75 * limits.slow_seconds  # one burst may meet an evaluation
        is_due = limits.slow_seconds / 4 <= slow_seconds < age or (only_by_stacks and age >= again)
    else:
        again = max(0.75 * AGAIN_SECONDS if case.loops else ROUTINE_SECONDS, verdict.seconds / 2)
        is_due = verdict.alert is None and case.focus.fruitless is not None and age >= min(again, case.silence_seconds)
    if not is_due or (vitals := case.focus.vitals) is None:
        return None
    steps = max(MIN_STEPS, 2 * len(vitals.reading.loader_pids))
    rate = known(case.run.progress.steps_per_second) if is_routine or slow_seconds else None
    seconds = min(MAX_BURST_SECONDS, max(MIN_BURST_SECONDS, math.ceil(steps / rate))) if rate else MAX_BURST_SECONDS
    if slow_seconds and not verdict.alert:  # it must be back, and parsed, before the alert is due
        allowed = limits.slow_seconds * (1 if slow_seconds < limits.slow_seconds else tuning.UNLOGGED_FACTOR)
        seconds = max(MIN_BURST_SECONDS, min(seconds, int(0.6 * (allowed - slow_seconds))))
    return Request(case.subject, vitals.reading.pid, seconds, is_routine)
