"""A job works on, but its log has died. That is our blindness, not its stall."""

from tfwatchd.core.causes import disk_full
from tfwatchd.core.frame.missing import at_least, at_most, ratio
from tfwatchd.core.history.runs import Run
from tfwatchd.core.incidents import Alert, Finding
from tfwatchd.core.judge import rest, waiting
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import duration

OVERDUE_GAPS = 3
BUSY_GAPS = 5
LIKENESS_RATIO = 0.15


def known_trouble(run: Run) -> str:
    """Why its log cannot grow. Empty if we know of nothing."""
    return f"its {'event file' if run.has_events else 'log'} was deleted" if run.deleted else disk_full.figures(run)


def is_past_the_ceiling(case: Case) -> bool:
    """Silent for far longer than any pause before."""
    run, pace = case.run, case.run.progress.pace
    if case.job is None or not run.readable or pace is None or not pace.segments or case.is_paused:
        return False
    longest = max(pace.longest_gap_seconds, *run.arrival_gaps_seconds, 0)
    if len(run.arrival_gaps_seconds) < 2:
        longest *= 3  # a writer that flushes by count is silent for many gaps on end
    return case.job.silent_seconds >= max(case.thresholds.busy_stall_seconds, BUSY_GAPS * longest)


def detect(case: Case, was_firing: bool) -> Finding | None:
    job, run = case.job, case.run
    if job is None or waiting.is_interactive(job.reading):
        return None
    patience = max(case.thresholds.blind_seconds, OVERDUE_GAPS * max(run.arrival_gaps_seconds, default=0))
    if job.silent_seconds < (case.thresholds.blind_seconds if run.deleted else patience):
        return None
    cause, remedy = "unknown", "Look for an error from its summary writer. Restart it to get a new log."
    if why := known_trouble(run):
        if not run.deleted:
            cause, remedy = "disk_full", disk_full.REMEDY
    elif was_firing or (is_past_the_ceiling(case) and _works_as_usual(case)):
        why = "its CPU and GPU keep their usual rhythm"
    else:
        return None
    if job.calm.seconds and not was_firing:
        return None
    summary = f"{case.name} still works, but its log has died: tfwatchd cannot see its progress."
    figures = f"nothing was logged for {duration(job.silent_seconds)}; {why}."
    return Finding(Alert.BLIND, case.subject, cause, run.path, summary, figures, remedy, (("source", "logs"),))


def _works_as_usual(case: Case) -> bool:
    """An evaluation that never ends is busy too, but not in the same way."""
    usual, now = case.run.baseline.level, case.job.recent(300) if case.job else None
    if usual is None or now is None or not rest.main_is_witness(usual):
        return False
    shares = [ratio(now.cpu_cores, usual.cpu_cores), ratio(now.main_cpu_cores, usual.main_cpu_cores)]
    shares += [ratio(now.gpu_power_watts.get(index, watts), watts) for index, watts in usual.gpu_power_watts.items()]
    return all(at_least(share, 1 - LIKENESS_RATIO) and at_most(share, 1 + LIKENESS_RATIO) for share in shares)
