"""Rest that is no failure, or that one host cannot tell from a failure."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from tfwatchd.core.frame import Awaited, JobReading, Purpose, Wait
from tfwatchd.core.history.jobs import Job
from tfwatchd.core.history.runs import Run
from tfwatchd.core.judge.case import Case

OTHER_HOSTS = "other hosts"
EVALUATION_FOLDER = re.compile(r"/(eval(uation|uator)?([-_]\w+)?|validation)/[^/]*$")


class Excuse(NamedTuple):
    waits_for: str
    seconds: float = math.inf


def excuse(case: Case) -> Excuse | None:
    """Why this job may rest, and for how long."""
    if (job := case.job) is None:
        return None
    reading, seconds = job.reading, case.thresholds.wait_seconds
    if found := _a_person(case, job) or _requests(case, job):
        return Excuse(found)
    if reading.asked_to_stop:
        return Excuse("its scheduler to end it")
    if phase := case.phase:
        return Excuse(f"its {phase.name}", case.pause_seconds if phase.value > 0 else math.inf)
    if case.evaluates and (case.beside_a_trainer or job.waited(case.thresholds.stall_seconds, Wait.TIMER)):
        return Excuse("a checkpoint to evaluate")
    if is_learner(case):
        return Excuse("rollouts", seconds)
    if job.peer:
        return Excuse(f"{job.peer.program} (pid {job.peer.pid}), which is busy", seconds)
    return Excuse(OTHER_HOSTS, seconds) if reading.owner.group else None


def is_interactive(reading: JobReading) -> bool:
    return reading.purpose in (Purpose.NOTEBOOK, Purpose.DEBUGGER)


def serves(case: Case) -> bool:
    return case.job is not None and not case.has_log and case.job.reading.purpose in (Purpose.SERVER, Purpose.OTHER)


def is_learner(case: Case) -> bool:
    rewarded = any(track.meaning.reinforcement for track in case.run.progress.tracks.values())
    return rewarded or (case.job is not None and case.job.reading.purpose is Purpose.LEARNER)


def only_evaluates(reading: JobReading, runs: Mapping[str, Run]) -> bool:
    """By its own event files: Keras's evaluator logs into the trainer's run."""
    if not reading.files:
        return reading.purpose is Purpose.EVALUATOR and not reading.other_files
    own = [
        track.meaning.evaluation
        for path in reading.open_runs
        if path in runs
        for track in runs[path].progress.tracks.values()
        if track.file in reading.files
    ]
    by_tags = all(own) if own else reading.purpose is Purpose.EVALUATOR
    return by_tags or all(EVALUATION_FOLDER.search(file) for file in reading.files)


def _a_person(case: Case, job: Job) -> str:
    if job.reading.purpose is Purpose.NOTEBOOK:
        return "its next cell"
    if job.reading.purpose is Purpose.DEBUGGER or job.waited(case.thresholds.stall_seconds, Wait.TRACED):
        return "its debugger"
    return "input at a prompt" if job.waited(case.thresholds.stall_seconds, Awaited.TERMINAL) else ""


def _requests(case: Case, job: Job) -> str:
    """Much that holds a GPU and writes no log is not training at all."""
    if case.has_log or job.reading.purpose is Purpose.TRAINER:
        return ""
    if serves(case) or job.waited(case.thresholds.stall_seconds, Awaited.NETWORK):
        return "requests"
    return "work" if job.gpu_level is None else ""
