"""Slurm will end the job before it finishes, or soon and with much of its work unsaved."""

from tfwatchd.core.alerts import evidence
from tfwatchd.core.history import saves
from tfwatchd.core.incidents import Alert, Finding
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import duration

# The time left is an estimate, and is least sure while caches fill.
MARGIN_FACTOR = 1.15
MEASURED_RATIO = 0.05  # of the time until the limit
MIN_MEASURED_SECONDS = 20
MAX_MEASURED_SECONDS = 1800
# For a short job, each of these is a share of its time instead.
NEAR_SECONDS = 1800
NEAR_RATIO = 0.25
UNSAVED_SECONDS = 3600
UNSAVED_RATIO = 0.5
ACTING_SECONDS = 20
# Slurm looks at limits twice a minute, and then waits for the job. To resolve meanwhile would read as good news.
ENDING_SECONDS = 120


def detect(case: Case, was_firing: bool) -> Finding | None:
    """Once it fires it stays, so that neither a save nor a changing estimate can make it come twice."""
    limit = case.job.reading.limit_wall_time
    if limit is None:
        return None
    remaining = limit - case.frame.wall_time
    if remaining < (-ENDING_SECONDS if was_firing else ACTING_SECONDS):
        return None
    needed = case.run.seconds_left(case.frame.wall_time)
    is_late = needed is not None and needed > MARGIN_FACTOR * remaining and _is_measured(case, remaining)
    may_be_late = needed is None or needed > remaining
    if was_firing or ((is_late or (may_be_late and _risks_much(case, limit))) and _is_news(case)):
        return _finding(case, max(0, remaining), needed, is_late)
    return None


def _is_measured(case: Case, remaining_seconds: float) -> bool:
    enough = min(max(MIN_MEASURED_SECONDS, MEASURED_RATIO * remaining_seconds), MAX_MEASURED_SECONDS)
    return case.run.plan is not None and case.run.plan.measured_seconds >= enough


def _risks_much(case: Case, limit_wall_time: float) -> bool:
    now = case.frame.wall_time
    started = case.started_wall_time
    allowed = limit_wall_time - started
    if limit_wall_time - now > min(NEAR_SECONDS, NEAR_RATIO * allowed):
        return False
    saved = max([started, *(save.wall_time for save in case.run.saves)])
    gap = saves.regular_gap_seconds(case.run.saves, started)
    saves_in_time = gap is not None and now < saved + MARGIN_FACTOR * gap < limit_wall_time
    return now - saved >= min(UNSAVED_SECONDS, UNSAVED_RATIO * allowed) and not saves_in_time


def _is_news(case: Case) -> bool:
    """One host speaks for a job. One that continues an earlier allocation is meant to run into limits."""
    run = case.run
    step = run.progress.step_since(case.started_wall_time)
    if not (case.trains and case.job.reading.leads and run.baseline.rates and step):
        return False
    # Old checkpoints alone may be another run's, so its step must also be more than it could have made.
    could_make = run.baseline.best_steps_per_second * (case.frame.wall_time - case.started_wall_time)
    has_resumed = run.first_saved_wall_time < case.started_wall_time and step > MARGIN_FACTOR * could_make
    return not (case.job.reading.was_requeued or has_resumed)


def _finding(case: Case, remaining_seconds: float, needed_seconds: float | None, is_late: bool) -> Finding:
    headline = f"has {duration(remaining_seconds)} left before Slurm's time limit"
    if is_late:
        headline = "will not finish before Slurm's time limit, at this rate"
    figures = [f"the limit that it was started with is in {duration(remaining_seconds)}"]
    if needed_seconds is not None:
        figures.append(f"it needs about {duration(needed_seconds)} more")
    figures.append(evidence.unsaved(case) or "tfwatchd has seen no checkpoint")
    job_id = case.job.reading.owner.slurm_job or "ID"
    return Finding(
        Alert.TIME_LIMIT,
        case.subject,
        "unknown",
        case.run.path,
        summary=f"{case.name} {headline}.",
        evidence=evidence.join(figures),
        remedy="Have it save before the limit, and resume it in a new job. Or ask an administrator for more time:"
        f" scontrol update JobId={job_id} TimeLimit+=MINUTES. tfwatchd cannot see a limit that was extended.",
    )
