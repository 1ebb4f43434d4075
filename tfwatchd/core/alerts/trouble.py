"""Keeps a job to one of TrainingStalled, InputStarved and TrainingSlow, and holds it until it is over."""

import math
from dataclasses import dataclass, field, replace

from tfwatchd.core.alerts import slowed, stalled
from tfwatchd.core.alerts.slowed import Signs
from tfwatchd.core.incidents import Alert, Finding
from tfwatchd.core.judge import stack_requests, waiting
from tfwatchd.core.judge.case import Case


@dataclass(frozen=True, slots=True)
class Trouble:
    finding: Finding | None = None
    changed_monotonic_seconds: float = -math.inf  # when it began, or with no finding, when the last one ended
    signs: Signs = field(default_factory=Signs)
    was_idle: bool = False


def judge(case: Case, trouble: Trouble, log_is_dead: bool) -> Trouble:
    changed = Trouble(None, case.frame.monotonic_seconds)
    changed_wall_time = case.frame.wall_time - (case.frame.monotonic_seconds - trouble.changed_monotonic_seconds)
    if trouble.finding and trouble.finding.alert is Alert.STALLED:
        return changed if stalled.is_over(case, trouble.changed_monotonic_seconds, trouble.was_idle) else trouble
    # A stall is worse news than a slowdown, and takes its place.
    is_starved = trouble.finding is not None and trouble.finding.alert is Alert.STARVED
    if finding := stalled.detect(case, log_is_dead, is_starved):
        if stack_requests.is_awaited(case):
            return trouble
        return replace(changed, finding=finding, was_idle=bool(case.job and case.job.idle_seconds))
    if not case.run.readable or (not trouble.finding and (waiting.serves(case) or case.is_paused)):
        return trouble
    if trouble.finding:
        signs = slowed.confirm(case, trouble.signs)
        return changed if slowed.is_over(case, signs, changed_wall_time) else replace(trouble, signs=signs)
    after_wall_time = max(changed_wall_time, case.started_wall_time)
    if not case.evaluates and _can_name_a_cause(case) and (found := slowed.detect(case, after_wall_time)):  # noqa: SIM102
        if (found[0].cause != "unknown" or _keeps_an_even_pace(case)) and not stack_requests.is_awaited(case):
            return replace(changed, finding=found[0], signs=found[1])
    return trouble


def _keeps_an_even_pace(case: Case) -> bool:
    """Else a slowdown counts only with a cause to show for it."""
    interactive = case.job is not None and waiting.is_interactive(case.job.reading)
    return case.has_log and not interactive and not waiting.is_learner(case)


def _can_name_a_cause(case: Case) -> bool:
    """A log's past can show trouble at the first look, before we have watched the job."""
    if case.job:
        return case.job.watched_seconds >= case.thresholds.recover_seconds and not case.job.still.seconds
    watched_seconds = case.frame.monotonic_seconds - case.run.found_monotonic_seconds
    return case.run.seen_advancing and watched_seconds >= case.thresholds.recover_seconds
