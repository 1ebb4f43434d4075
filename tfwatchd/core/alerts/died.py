"""A job crashed or was killed. Its exit status tells; with none, the end of its output may."""

from dataclasses import replace
from signal import Signals
from typing import NamedTuple

from tfwatchd.core import causes
from tfwatchd.core.alerts import evidence
from tfwatchd.core.causes import crashed, oom_kill
from tfwatchd.core.causes.explanation import Explanation, of_reason
from tfwatchd.core.frame import Exit, FailedCommand, JobReading, Purpose, Reason
from tfwatchd.core.history import exits
from tfwatchd.core.incidents import About, Alert, Finding
from tfwatchd.core.judge import kinds
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import duration

# A crash closes the log on its way out. Long after that, only a job that holds a GPU may still be saving.
CLOSED_SECONDS = 120
# A traceback that is this much older than the last step did not end the job.
CAUGHT_SECONDS = 10
_EXIT_1 = 1 << 8
_VANISHED = Explanation("unknown", "", "", "Read the end of its output. If it stopped early by design, do nothing.")
_AFTER_A_PEER = of_reason("crashed", Reason.PEER_FAILED, "it lost its connection to another rank")
_AFTER_A_TIMEOUT = of_reason("crashed", Reason.PEER_TIMEOUT, "it timed out while it waited for another rank")


class _Failure(NamedTuple):
    explanation: Explanation
    how: str  # its process ended
    headline: str = "died"
    doubt: str = ""  # why it may be no failure


def detect(case: Case) -> Finding | None:
    assert case.exit
    if not _was_training(case):
        return None
    if case.wait_status is None:
        failure = _by_its_output(case, case.exit)
    else:
        failure = _by_its_status(case, case.exit, case.job.reading, case.wait_status)
    if failure is None:
        return None
    explanation = failure.explanation
    follows = _follows_another_host(case, case.exit, explanation)
    if follows:
        explanation = _AFTER_A_TIMEOUT if case.exit.reason is Reason.COLLECTIVE_TIMEOUT else _AFTER_A_PEER
    who = f"process {case.exit.pid or case.job.reading.pid}"
    labels = []
    if explanation is not _VANISHED:
        labels.append(("reason", crashed.reason(case).label.value))
    if case.exit.rank is not None:
        who = f"rank {case.exit.rank} ({who})"
        labels.append(("rank", str(case.exit.rank)))
    figures = [f"{who} {failure.how}", failure.doubt, explanation.figures, _last_step(case)]
    return Finding(
        Alert.DIED,
        case.subject,
        explanation.cause,
        case.run.path,
        summary=_summary(case.name, explanation, failure.headline),
        evidence=evidence.join([*figures, evidence.unsaved(case)]),
        remedy=explanation.remedy,
        labels=tuple(labels),
        pid=case.exit.pid,
        is_certain=not failure.doubt,
        follows_another_host=follows,
        reason=explanation.reason,
    )


def _follows_another_host(case: Case, ended: Exit, explanation: Explanation) -> bool:
    # NCCL's watchdog aborts. Any other signal, or a fault of its GPU, is this host's own.
    is_own = explanation.cause != "crashed" or case.exit_signal not in (0, Signals.SIGABRT) or crashed.gpu_error(case)
    return bool(case.job.reading.owner.group and ended.lost_a_peer and not is_own)


def of_command(failure: FailedCommand) -> Finding:
    reason = crashed.by_status_and_output(failure.wait_status, failure.reason)
    explanation = of_reason("crashed", crashed.by_signal(reason, exits.signal_of(failure.wait_status)), "")
    return Finding(
        Alert.DIED,
        f"exec {failure.wrapper_pid}",
        "crashed",
        "",
        summary=_summary(failure.name, explanation, "died"),
        evidence=f"the command {exits.describe(failure.wait_status)} after {duration(failure.lasted_seconds)}.",
        remedy=explanation.remedy,
        labels=(("reason", reason.label.value), ("name", failure.name), ("user", failure.user)),
        about=About(wrapper_key=failure.wrapper_key),
        reason=explanation.reason,
    )


def _summary(name: str, explanation: Explanation, headline: str) -> str:
    return f"{name} {headline}: {explanation.because}." if explanation.because else f"{name} {headline}."


def _last_step(case: Case) -> str:
    if not case.job.has_log:
        return ""
    pace = case.run.progress.pace
    return f"{case.run.progress.unit} {pace.last.step:,} was the last logged" if pace else "no step was logged"


def _by_its_status(case: Case, ended: Exit, job: JobReading, status: int) -> _Failure | None:
    how = exits.describe(status)
    if not (ended.asked_to_stop or exits.is_failure(status)):
        return None
    if out_of_memory := oom_kill.explain(case):
        return _Failure(out_of_memory, how)
    # A scheduler follows its SIGTERM with SIGKILL, and what a job exits with in between is its answer to that.
    is_scheduled_kill = job.scheduled and exits.signal_of(status) == Signals.SIGKILL
    if ended.asked_to_stop or (is_scheduled_kill and job.survives_sigterm is None):
        return None
    explanation = causes.explain(causes.OF_DEATHS, case)
    failure = _Failure(explanation, how)
    # A container's SIGTERM goes to its first process only, and leaves no trace.
    if is_scheduled_kill and not job.wrapper_key and (job.survives_sigterm or not job.owner.slurm_job):
        return failure._replace(doubt="its scheduler may have stopped it, though no SIGTERM or cancellation was seen")
    is_unexplained = not ended.reason and explanation.reason is Reason.EXCEPTION
    if job.on_terminal and status == _EXIT_1 and is_unexplained:
        doubt = "on a terminal, Ctrl-C can look the same"
        return _Failure(replace(explanation, because=""), how, "died, or was interrupted", doubt)
    return failure


def _by_its_output(case: Case, ended: Exit) -> _Failure | None:
    progress = case.run.progress
    is_finished = progress.is_finished if ended.made_last_step is None else ended.made_last_step
    how = "ended while tfwatchd was not running" if ended.was_missed else "ended"
    if not is_finished and (out_of_memory := oom_kill.explain(case)):
        return _Failure(out_of_memory, how)
    if ended.asked_to_stop or (is_finished and not ended.ends_in_traceback):
        return None
    doubt = "its exit status could not be read"
    if ended.raised_wall_time and progress.seconds_after(ended.raised_wall_time) <= CAUGHT_SECONDS:
        failure = _Failure(causes.explain(causes.OF_DEATHS, case), f"{how}, and left a traceback")
        is_certain = ended.ends_in_traceback and not is_finished
        return failure if is_certain else failure._replace(headline="may have died", doubt=doubt)
    # Whoever was told of a stall has probably ended the job.
    if is_finished or case.verdict.alert is Alert.STALLED or case.kind is Purpose.EVALUATOR:
        return None
    if ended.made_last_step is False:
        return _Failure(_VANISHED, how, "ended before its last step", doubt)
    # An old kernel hides every job's status, and most jobs end well. To miss an end is rare.
    return _Failure(_VANISHED, how, "has ended, and may have died", doubt) if ended.was_missed and case.trains else None


def _was_training(case: Case) -> bool:
    job = case.job
    if case.kind in kinds.INTERACTIVE:  # kernels and debuggers are ended in all sorts of ways
        return oom_kill.explain(case) is not None
    if case.job.has_log:
        return job.closed_seconds < CLOSED_SECONDS or case.holds_a_gpu
    # A rank may have no log and no GPU. Ray kills its workers when they finish, so it must show an error.
    if job.reading.owner.group and case.exit and case.exit.reason:
        return True
    worked = job.gpu_level is not None and job.gpu_idle_seconds < case.thresholds.gpu_idle_seconds
    return worked and not job.reading.hidden and case.kind not in kinds.SERVING
