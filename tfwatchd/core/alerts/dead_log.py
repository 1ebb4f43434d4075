"""A job works on, but its log has died. That is our blindness, not its stall."""

from tfwatchd.core import tuning
from tfwatchd.core.causes import disk_full
from tfwatchd.core.frame.missing import (
    at_least,
    first_known,
    known,
    known_or,
    within,
)
from tfwatchd.core.history import activity
from tfwatchd.core.history.jobs import Job
from tfwatchd.core.incidents import Alert, Finding
from tfwatchd.core.judge import kinds, timers
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.usage import Usage
from tfwatchd.core.judge.verdict import Phase
from tfwatchd.core.text import duration


def detect(case: Case, was_firing: bool) -> Finding | None:
    job = case.job
    run = case.run
    verdict = case.verdict
    patience = case.thresholds.blind_seconds
    if not run.deleted:
        patience = max(patience, tuning.OVERDUE_GAPS * known_or(run.wait_seconds, 0))
    if not job.is_visible or case.kind in kinds.INTERACTIVE or verdict.silent_seconds < patience:
        return None
    if not was_firing and (verdict.idle_seconds or (run.deleted and _may_be_dying(job, case))):
        return None
    cause = "unknown"
    remedy = "Look for an error from its summary writer. Restart it to get a new log."
    if run.deleted:
        why = "its event file was deleted" if run.has_events else "its log was deleted"
    elif why := disk_full.figures(run):
        cause = "disk_full"
        remedy = disk_full.REMEDY
    elif was_firing or (verdict.phase is Phase.OTHER_WORK and timers.due_alert(verdict) and _works_as_usual(case)):
        why = "it uses its CPU and GPU as usual"
    else:
        return None
    summary = f"{case.name} is still working, but its log has stopped, so tfwatchd cannot see its progress."
    figures = f"nothing was logged for {duration(verdict.silent_seconds)}; {why}."
    return Finding(Alert.BLIND, case.subject, cause, run.path, summary, figures, remedy, (("source", "logs"),))


def _may_be_dying(job: Job, case: Case) -> bool:
    """A container's files go before its process has: its log, and its /dev/shm with it."""
    now = (known(reading.shared_memory) for reading in case.frame.known_jobs if reading.key == job.reading.key)
    has_lost_root = known(job.reading.shared_memory) and not any(now)
    return bool(has_lost_root) or not job.is_fresh


def _works_as_usual(case: Case) -> bool:
    """An evaluation that never ends is busy too, but not in the same way."""
    usage = Usage(case.job.reading, case.job.samples, case.run.baseline.level or activity.UNMEASURED)
    shares = [usage.share("cpu_cores"), usage.share("main_cpu_cores"), first_known(usage.power_ratio, 1)]
    is_alike = all(within(share, tuning.UNCHANGED_RATIO, 2 - tuning.UNCHANGED_RATIO) for share in shares)
    return is_alike and at_least(usage.usual.main_cpu_cores, tuning.STEPPING_CORES)
