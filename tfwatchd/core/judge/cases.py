"""Makes the case of each job that is judged in a tick."""

import math
from collections.abc import Iterable, Mapping

from tfwatchd.core.frame import Frame, Purpose
from tfwatchd.core.history.jobs import Job
from tfwatchd.core.judge import kinds
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.verdict import Verdict
from tfwatchd.core.thresholds import Thresholds

Verdicts = Mapping[str, Verdict]


def of_job(job: Job, verdicts: Verdicts, frame: Frame, thresholds: Thresholds) -> Case:
    run = job.log
    logs = [run] if job.outlived_log else [run, *job.runs.values()]
    silence = frame.monotonic_seconds - max(log.advanced_monotonic_seconds for log in logs)
    limits = thresholds.of(run.path, job.reading.name)
    kind = Purpose(limits.kind or kinds.guess(job, run))
    if kind is Purpose.EVALUATOR and job.reading.files:  # the run's steps may be its trainer's
        logged = (track.advanced_wall_time for track in run.progress.tracks.values() if track.file in job.reading.files)
        silence = max(silence, frame.wall_time - max(logged, default=-math.inf))
    verdict = verdicts.get(job.reading.key, Verdict())
    return Case(job, run, frame, limits, silence, verdict, verdict, kind)


def of_all(jobs: Iterable[Job], verdicts: Verdicts, frame: Frame, thresholds: Thresholds) -> list[Case]:
    """A job comes after those that run inside it."""
    inner_first = sorted(jobs, key=lambda job: len(job.reading.pids))
    cases = [of_job(job, verdicts, frame, thresholds) for job in inner_first]
    for case in cases:
        if case.kind is Purpose.EVALUATOR:
            trainers = (other for other in cases if other.kind is not Purpose.EVALUATOR and other.trains)
            case.beside_a_trainer = any(_are_related(case, trainer) for trainer in trainers)
    return cases


def _are_related(evaluator: Case, trainer: Case) -> bool:
    if evaluator.run.path and trainer.run.path:
        return f"{trainer.run.path}/".startswith(evaluator.run.path.rpartition("/")[0] + "/")
    return evaluator.job.reading.owner.user == trainer.job.reading.owner.user
