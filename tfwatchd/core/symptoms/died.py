"""A job crashed or was killed. Only its exit status, or the kernel's count of its own kills, can tell."""

from tfwatchd.core import causes, evidence, mishaps
from tfwatchd.core.case import Case
from tfwatchd.core.causes import oom_kill
from tfwatchd.core.incidents import Alert, Finding

# A crash closes the log on its way out. Long after that, how the process ends is no longer about training.
CLOSED_SECONDS = 120


def detect(case: Case) -> Finding | None:
    if case.job is None or case.job.closed_seconds >= CLOSED_SECONDS:
        return None
    status = case.wait_status
    if status is None:
        explanation, how = oom_kill.explain(case), "ended"
    else:
        explanation = causes.first(causes.OF_DEATHS, case) if mishaps.is_failure(status) else None
        how = mishaps.describe(status)
    if explanation is None:
        return None
    pace = case.run.progress.pace
    last = f"step {pace.last.step:,} was the last logged" if pace else "no step was logged"
    headline = f"died because {explanation.because}" if explanation.because else how if "killed" in how else "crashed"
    return Finding(
        Alert.DIED,
        case.subject,
        explanation.cause,
        case.run.path,
        summary=f"{case.run.path} {headline}.",
        evidence=evidence.join(
            [f"process {case.job.reading.pid} {how}", explanation.figures, last, evidence.unsaved(case)]
        ),
        remedy=explanation.remedy,
    )
