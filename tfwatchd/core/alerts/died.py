"""A job crashed or was killed. Only its exit status, or the kernel's count of its own kills, can tell."""

from signal import Signals

from tfwatchd.core import causes
from tfwatchd.core.alerts import evidence
from tfwatchd.core.causes import crashed, oom_kill
from tfwatchd.core.history import exits
from tfwatchd.core.incidents import Alert, Finding
from tfwatchd.core.judge import kinds
from tfwatchd.core.judge.case import Case

# A crash closes the log on its way out. Long after that, how the process ends is no longer about training.
CLOSED_SECONDS = 120


def detect(case: Case) -> Finding | None:
    if case.job is None or case.exit is None or not _was_training(case):
        return None
    status = case.wait_status
    # A scheduler follows its SIGTERM with SIGKILL, and what a job exits with in between is its answer to that.
    killed = status is not None and exits.signal_of(status) == Signals.SIGKILL
    if status is None or case.exit.asked_to_stop or (killed and case.job.reading.scheduled):
        explanation, how = oom_kill.explain(case), "ended" if status is None else exits.describe(status)
    else:
        explanation = causes.first(causes.OF_DEATHS, case) if exits.is_failure(status) else None
        how = exits.describe(status)
    if explanation is None:
        return None
    pace = case.run.progress.pace
    last = f"{case.run.progress.unit} {pace.last.step:,} was the last logged" if pace else "no step was logged"
    who = f"process {case.exit.pid or case.job.reading.pid}"
    who = who if case.exit.rank is None else f"rank {case.exit.rank} ({who})"
    rank = () if case.exit.rank is None else (("rank", str(case.exit.rank)),)
    headline = f"died because {explanation.because}" if explanation.because else how if "killed" in how else "crashed"
    return Finding(
        Alert.DIED,
        case.subject,
        explanation.cause,
        case.run.path,
        summary=f"{case.name} {headline}.",
        evidence=evidence.join(
            [f"{who} {how}", explanation.figures, (last if case.has_log else ""), evidence.unsaved(case)]
        ),
        remedy=explanation.remedy,
        labels=(("reason", crashed.reason(case).value), *rank),
        pid=case.exit.pid,
    )


def _was_training(case: Case) -> bool:
    assert case.job
    job = case.job
    if case.kind in kinds.INTERACTIVE:  # kernels and debuggers are ended in all sorts of ways
        return oom_kill.explain(case) is not None
    if case.has_log:
        return job.closed_seconds < CLOSED_SECONDS
    worked = job.gpu_level is not None and job.gpu_idle_seconds < case.thresholds.gpu_idle_seconds
    return worked and not job.reading.hidden and case.kind not in kinds.SERVING
