"""Which jobs and runs are judged in a tick, each with the run that speaks for it."""

import math
from collections.abc import Iterable, Mapping

from tfwatchd.core.frame import Frame, Purpose
from tfwatchd.core.history.jobs import Job, as_judged, open_runs, own_part
from tfwatchd.core.history.runs import Run
from tfwatchd.core.judge import kinds
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.verdict import Verdict
from tfwatchd.core.thresholds import Thresholds

Verdicts = Mapping[str, Verdict]


def of_job(job: Job, runs: Mapping[str, Run], verdicts: Verdicts, frame: Frame, thresholds: Thresholds) -> Case:
    key = job.reading.key
    own = own_part(job, job.run, runs)
    unnamed_key = "" if job.outlived_log else key
    run = as_judged(own or runs.get(job.run or unnamed_key) or Run(job.run, 0, has_events=False), job)
    silence = frame.monotonic_seconds - max(log.advanced_monotonic_seconds for log in open_runs(job, runs) or [run])
    limits = thresholds.of(run.path, job.reading.name)
    kind = Purpose(limits.kind or kinds.guess(job, run, runs))
    if kind is Purpose.EVALUATOR and job.reading.files:  # the run's steps may be its trainer's
        logged = (track.advanced_wall_time for track in run.progress.tracks.values() if track.file in job.reading.files)
        silence = max(silence, frame.wall_time - max(logged, default=-math.inf))
    verdict = verdicts.get(key, Verdict())
    return Case(job, run, frame, limits, silence, verdict, verdict, kind, shares_run=own is not None)


def of_all(
    jobs: Iterable[Job], runs: Mapping[str, Run], verdicts: Verdicts, frame: Frame, thresholds: Thresholds
) -> list[Case]:
    """A job comes after those that run inside it."""
    inner_first = sorted(jobs, key=lambda job: len(job.reading.pids))
    cases = [of_job(job, runs, verdicts, frame, thresholds) for job in inner_first]
    for case in cases:
        if case.kind is Purpose.EVALUATOR:
            trainers = (other for other in cases if other.kind is not Purpose.EVALUATOR and other.trains)
            case.beside_a_trainer = any(_are_related(case, trainer) for trainer in trainers)
    return cases


def _are_related(evaluator: Case, trainer: Case) -> bool:
    if evaluator.run.path and trainer.run.path:
        return f"{trainer.run.path}/".startswith(evaluator.run.path.rpartition("/")[0] + "/")
    return evaluator.job.reading.owner.user == trainer.job.reading.owner.user
