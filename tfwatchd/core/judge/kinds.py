"""What kind of job it is, and for whom it may therefore wait."""

import math
import re
from collections.abc import Mapping

from tfwatchd.core.frame import Awaited, JobReading, Purpose, Wait
from tfwatchd.core.frame.stacks import Doing
from tfwatchd.core.history.jobs import Job
from tfwatchd.core.history.runs import Run
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.verdict import Allowance

OTHER_HOSTS = "other hosts"
EVALUATION_FOLDER = re.compile(r"/(eval(uation|uator)?([-_]\w+)?|validation)/[^/]*$")
INTERACTIVE = (Purpose.NOTEBOOK, Purpose.DEBUGGER)
SERVING = (Purpose.SERVER, Purpose.OTHER)


def guess(job: Job, run: Run, runs: Mapping[str, Run]) -> Purpose:
    """A job with a log is training, whatever its script is called."""
    named = job.reading.purpose
    if named in INTERACTIVE:
        return named
    if only_evaluates(job.reading, runs):
        return Purpose.EVALUATOR
    if named is Purpose.LEARNER or any(track.meaning.reinforcement for track in run.progress.tracks.values()):
        return Purpose.LEARNER
    return Purpose.TRAINER if job.has_log else named


def only_evaluates(reading: JobReading, runs: Mapping[str, Run]) -> bool:
    """By its own event files: Keras's evaluator logs into the trainer's run."""
    if not reading.files:
        return reading.purpose is Purpose.EVALUATOR and not reading.other_files
    tracks = (track for path in reading.open_runs if path in runs for track in runs[path].progress.tracks.values())
    own = [track.meaning.evaluation for track in tracks if track.file in reading.files]
    by_tags = all(own) if own else reading.purpose is Purpose.EVALUATOR
    return by_tags or all(EVALUATION_FOLDER.search(file) for file in reading.files)


def excuse(case: Case, job: Job) -> Allowance | None:
    """Why this job may do no work, and for how long."""
    limits, kind, declared = case.thresholds, case.kind, case.declared
    called = f"its kind is {kind}, by {'the settings' if limits.kind else 'its command line or its log'}"

    def waited(wait: Wait | Awaited) -> bool:
        return job.waited(limits.stall_seconds, wait)

    if kind in INTERACTIVE or kind in SERVING:
        return Allowance(
            math.inf,
            called,
            {Purpose.NOTEBOOK: "its next cell", Purpose.DEBUGGER: "its debugger"}.get(kind, "requests"),
        )
    if waited(Wait.TRACED):
        return Allowance(math.inf, "a debugger has stopped it", "its debugger")
    if waited(Awaited.TERMINAL):
        return Allowance(math.inf, "it reads its terminal", "input at a prompt")
    if not (case.has_log or kind is Purpose.TRAINER) and (waited(Awaited.NETWORK) or job.gpu_level is None):
        return Allowance(math.inf, "nothing shows that it trains", "requests" if waited(Awaited.NETWORK) else "work")
    if job.reading.asked_to_stop:
        return Allowance(math.inf, "it was asked to stop", "its scheduler to end it")
    if declared:
        return Allowance(
            declared.allowed_seconds(limits.wait_seconds), "its probe declared a pause", f"its {declared.name}"
        )
    if kind is Purpose.EVALUATOR and (limits.kind or case.beside_a_trainer or waited(Wait.TIMER)):
        return Allowance(math.inf, called, "a checkpoint to evaluate")
    if kind is Purpose.LEARNER and (limits.kind or waited(Awaited.NETWORK) or _is_connected(case, job)):
        return Allowance(limits.wait_seconds, f"wait_seconds, since {called}", "rollouts")
    if peer := job.peer:
        return Allowance(limits.wait_seconds, "wait_seconds", f"{peer.program} (pid {peer.pid}), which is busy")
    return Allowance(limits.wait_seconds, "wait_seconds", OTHER_HOSTS) if job.reading.owner.group else None


def _is_connected(case: Case, job: Job) -> bool:
    """A tracker keeps connections too, so stacks overrule them. An actor with no log may just have no task."""
    chain = case.chain if case.has_log else None
    return chain.end.doing is Doing.NETWORK if chain and chain.end.stack else job.reading.connected
