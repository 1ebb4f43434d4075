"""Why an incident is over. An ending is not a recovery."""

from tfwatchd.core.alerts import deaths
from tfwatchd.core.history.jobs import Job
from tfwatchd.core.incidents import Alert, Finding, Resolution
from tfwatchd.core.state import State

_OF_TRAINING = (Alert.STALLED, Alert.STARVED, Alert.SLOW, Alert.NOT_FINITE, Alert.DIVERGED, Alert.DIED, Alert.OVERDUE)


def of(finding: Finding, before: State, after: State) -> Resolution:
    return Resolution.RECOVERED if _has_recovered(finding, before, after) else Resolution.JOB_ENDED


def _has_recovered(finding: Finding, before: State, after: State) -> bool:
    for subject, death in before.deaths.items():
        if death.finding and death.finding.key == finding.key:
            return deaths.trains_again(subject, death, after.jobs.values(), after.runs)
    key = finding.about.job_key
    if not key:  # a GPU, a source, or a log whose writer cannot be seen
        return finding.alert not in _OF_TRAINING or finding.run in after.verdicts
    if key not in before.jobs.keys() & after.jobs.keys():
        return False
    return finding.alert not in _OF_TRAINING or _goes_on(before.jobs[key], after.jobs[key], finding.run)


def _goes_on(earlier: Job, job: Job, run: str) -> bool:
    """A sweep's next trial in the same process has another run, or counts its steps anew."""
    has_gone_back = (job.log.progress.step or 0) < (earlier.log.progress.step or 0)
    return run in ("", *job.open_paths) and not (has_gone_back or job.has_finished)
