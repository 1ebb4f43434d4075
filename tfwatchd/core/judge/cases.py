"""Which jobs and runs are judged in a tick, each with the run that speaks for it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tfwatchd.core.frame import Frame
from tfwatchd.core.history.jobs import Job, as_judged, open_runs
from tfwatchd.core.history.runs import Run
from tfwatchd.core.judge import waiting
from tfwatchd.core.judge.case import Case
from tfwatchd.core.thresholds import Thresholds


def of_job(job: Job, runs: Mapping[str, Run], frame: Frame, thresholds: Thresholds) -> Case:
    own = open_runs(job, runs)
    run = runs.get(job.run or ("" if job.outlived_log else job.reading.key)) or next(
        iter(own), Run(job.run, 0, has_events=False)
    )
    run = as_judged(run, job)
    advanced = max(each.advanced_monotonic_seconds for each in own or [run])
    evaluates = waiting.only_evaluates(job.reading, runs)
    return Case(job.reading.key, run, job, frame, thresholds.for_run(run.path), advanced, evaluates=evaluates)


def of_all(jobs: Mapping[str, Job], runs: Mapping[str, Run], frame: Frame, thresholds: Thresholds) -> Iterator[Case]:
    """A job comes after those that run inside it."""
    linked = {path for job in jobs.values() for path in (*job.reading.open_runs, *job.reading.closed_runs)}
    cases = [of_job(job, runs, frame, thresholds) for job in sorted(jobs.values(), key=lambda j: len(j.reading.pids))]
    cases += [
        Case(path, run, None, frame, thresholds.for_run(path), run.advanced_monotonic_seconds)
        for path, run in runs.items()
        if run.path and path not in linked and run.is_fresh(frame)
    ]
    trainers = [case for case in cases if not case.evaluates and case.trains]
    for case in cases:
        yield replace(case, beside_a_trainer=any(_are_related(case, t) for t in trainers)) if case.evaluates else case


def _are_related(evaluator: Case, trainer: Case) -> bool:
    if evaluator.run.path and trainer.run.path:
        return f"{trainer.run.path}/".startswith(evaluator.run.path.rpartition("/")[0] + "/")
    return bool(evaluator.job and trainer.job and evaluator.job.reading.owner.user == trainer.job.reading.owner.user)
