"""When a job's stacks are asked for."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

from tfwatchd.core.frame.missing import Missing, known
from tfwatchd.core.frame.stacks import Request
from tfwatchd.core.history.jobs import Job
from tfwatchd.core.judge import rest, waiting
from tfwatchd.core.judge.case import Case

SOURCE = "stacks"
# An alert waits no longer for stacks. They are usually asked for long before it.
MAX_DELAY_SECONDS = 4
# A long rest is looked at again when it has lasted this many times as long.
AGAIN_FACTOR = 4
ROUTINE_SECONDS, BUSY_ROUTINE_SECONDS = 300, 1800
BUSY_GPU_RATIO = 0.8
# A burst must span several steps, and a DataLoader's workers deliver in rounds.
MIN_STEPS, MIN_BURST_SECONDS, MAX_BURST_SECONDS = 8, 2, 15


def ask(cases: Iterable[Case], jobs: Mapping[str, Job], stalled: Iterable[str]) -> tuple[dict[str, Job], list[Request]]:
    """The jobs with what was asked of them noted, and the requests."""
    noted, requests, skipped = dict(jobs), list[Request](), set(stalled)
    for case in cases:
        if case.job is None or case.subject in skipped or (request := _request(case, case.job)) is None:
            continue
        if request.is_routine and any(each.is_routine for each in requests):
            continue  # its turn comes in a later tick
        now, stacks = case.frame.monotonic_seconds, case.job.stacks
        if request.pid is None:
            stacks = replace(stacks, dump_asked=now)
        else:
            stacks = replace(stacks, profile_asked=now, was_slow=case.slow_seconds > 0)
        noted[case.subject] = replace(case.job, stacks=stacks)
        requests.append(request)
    return noted, requests


def is_awaited(case: Case) -> bool:
    """Whether stacks are on their way that may name the cause of a new alert."""
    if (job := case.job) is None or (case.dump and not case.dump.is_draft if job.idle_seconds else case.profile):
        return False
    now, request = case.frame.monotonic_seconds, _request(case, job)
    asked = job.stacks.dump_asked if job.idle_seconds else job.stacks.profile_asked
    answer = None if job.idle_seconds else job.stacks.profile
    if request and not request.is_routine:
        asked = now
    elif answer and answer.monotonic_seconds >= asked:
        return False
    return now + job.tick_seconds / job.reading.ticks - asked <= MAX_DELAY_SECONDS


def _request(case: Case, job: Job) -> Request | None:
    now, limits, stacks = case.frame.monotonic_seconds, case.thresholds, job.stacks
    if not (case.trains and any(source.name == SOURCE for source in case.frame.sources)):
        return None
    lead_seconds = limits.stall_seconds / 2
    rests = job.stopped_seconds >= lead_seconds or any(
        streak.seconds >= streak.patience(limits.stall_seconds) - lead_seconds
        for streak in (job.still, job.calm, job.spin)
    )
    if rests and _is_due(now - stacks.dump_asked, job.idle_seconds):
        excuse = waiting.excuse(case)
        return None if excuse and math.isinf(excuse.seconds) else Request(case.subject)
    if not job.samples or job.still.seconds or job.spin.seconds or job.stopped_seconds or waiting.serves(case):
        return None
    age = now - stacks.profile_asked
    is_new_doubt = limits.slow_seconds / 4 <= case.slow_seconds < age
    shares = job.samples[-1].gpu_utilization_ratio.values()
    interval = BUSY_ROUTINE_SECONDS if min(shares, default=0) >= BUSY_GPU_RATIO else ROUTINE_SECONDS
    if not is_new_doubt and (age < interval or isinstance(case.run.baseline.steps_per_second, Missing)):
        return None
    if rest.is_still(job.samples[-1], case.usual, job.reading):  # a hang begins as a slowdown
        return None
    focus = (case.awaited_rank or case).job or job
    steps, rate = max(MIN_STEPS, 2 * len(focus.reading.loader_pids)), known(case.run.progress.steps_per_second)
    seconds = min(MAX_BURST_SECONDS, max(MIN_BURST_SECONDS, math.ceil(steps / rate))) if rate else MAX_BURST_SECONDS
    return Request(case.subject, focus.reading.pid, seconds, is_routine=not is_new_doubt)


def _is_due(age_seconds: float, idle_seconds: float) -> bool:
    return age_seconds >= idle_seconds * (1 - 1 / AGAIN_FACTOR)
