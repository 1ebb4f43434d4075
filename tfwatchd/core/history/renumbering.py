"""A GPU is known by its UUID. The history goes by its index, and follows when the driver gives it another."""

from collections.abc import Mapping
from dataclasses import replace

from tfwatchd.core.history.activity import Activity, renumbered
from tfwatchd.core.history.jobs import Job
from tfwatchd.core.history.runs import Run

Indexes = Mapping[int, int]  # the new by the old


def _all(samples: tuple[Activity, ...], indexes: Indexes) -> tuple[Activity, ...]:
    return tuple(renumbered(sample, indexes) for sample in samples)


def of_job(job: Job, indexes: Indexes) -> Job:
    return replace(
        job,
        runs=of_runs(job.runs, indexes),
        samples=_all(job.samples, indexes),
        rank_samples={pid: _all(samples, indexes) for pid, samples in job.rank_samples.items()},
        gpu_looks=_all(job.gpu_looks, indexes),
        gpu_level=job.gpu_level and renumbered(job.gpu_level, indexes),
        idle_seconds_by_gpu={indexes[old]: idle for old, idle in job.idle_seconds_by_gpu.items() if old in indexes},
    )


def of_runs(runs: Mapping[str, Run], indexes: Indexes) -> dict[str, Run]:
    return {path: _of_run(run, indexes) for path, run in runs.items()}


def _of_run(run: Run, indexes: Indexes) -> Run:
    usual = run.baseline
    level = usual.level and renumbered(usual.level, indexes)
    return replace(run, baseline=replace(usual, levels=_all(usual.levels, indexes), level=level))
