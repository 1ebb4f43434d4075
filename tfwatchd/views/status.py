"""The snapshot as the document of /api/v1/status. Its field names are public."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from tfwatchd import __version__
from tfwatchd.core.frame import HostReading
from tfwatchd.core.incidents import Incident
from tfwatchd.core.snapshot import JobView, Outputs, RunState, RunView, Snapshot
from tfwatchd.core.text import clean
from tfwatchd.views import incidents, rows, terminal, verdicts
from tfwatchd.views.metrics import MAX_SCALARS, chosen_scalars
from tfwatchd.views.strict_json import strict
from tfwatchd.views.subjects import subjects

_GPU_FIELDS = (
    *("index", "uuid", "name", "utilization_ratio", "memory_used_bytes", "memory_total_bytes"),
    *("power_watts", "power_limit_watts", "temperature_celsius"),
)
_HOST_FIELDS = ("memory_total_bytes", "memory_available_bytes", "swap_total_bytes", "swap_used_bytes")
_PROGRESS_FIELDS = (
    *("step", "step_source", "total_steps", "seconds_left", "loss"),
    *("steps_per_second", "usual_steps_per_second", "input_wait_ratio"),
)
_JOB_FIELDS = ("key", "pid", "name", "program", "resident_bytes", "swap_bytes")


def document(
    snapshot: Snapshot,
    scalars: Sequence[str],
    outputs: Outputs,
    describe: Callable[[Incident], dict[str, Any]] = incidents.document,
) -> dict[str, Any]:
    frame = snapshot.frame
    order = list(RunState)
    listed = subjects(snapshot, outputs.ended)
    runs = {key: run for key, (_, run, _, _) in listed.items() if run.path or run.step is not None}
    by_path = {run.path: run for run in snapshot.runs}
    found: dict[str, Any] = {
        "version": __version__,
        "hostname": frame.hostname,
        "time": frame.wall_time,
        "alerts": [
            describe(incident) | {"silenced": verdicts.is_silenced(incident, outputs.silences)}
            for incident in snapshot.incidents
        ],
        **verdicts.all_of(snapshot, listed, outputs.silences),
        "silences": list(map(asdict, outputs.silences)),
        "advice": [_pick(advice, ("name", "summary", "run", "job_key")) for advice in snapshot.advice],
        "runs": [_run(key, runs[key], scalars) for key in sorted(runs, key=lambda key: order.index(runs[key].state))],
        "logdirs": [{"path": clean(path), "missing": path in outputs.missing_logdirs} for path in outputs.logdirs],
        "discover": outputs.discovers,
        "older_files": frame.totals.older_files,
        "jobs": [_job(job, by_path.get(job.run, job.progress), scalars) for job in snapshot.jobs],
        "gpus": [{**_pick(gpu, _GPU_FIELDS), "up": gpu.answered} for gpu in frame.known_gpus],
        "host": _pick(frame.host, _HOST_FIELDS) if isinstance(frame.host, HostReading) else None,
        "sources": [
            {"name": source.name, "up": not source.problem, "problem": source.problem} for source in frame.sources
        ],
        "receivers": [_pick(receiver, ("name", "kind", "waiting", "problem")) for receiver in outputs.receivers],
        **_pick(outputs, ("state_problem", "reload_problem")),
    }
    words = {"problems": list(terminal.problems(found)), "watching": terminal.watching(found), **rows.headline(found)}
    return dict(strict(found | words))


def _pick(reading: object, names: Sequence[str]) -> dict[str, Any]:
    return {name: getattr(reading, name) for name in names}


def _run(key: str, run: RunView, scalars: Sequence[str]) -> dict[str, Any]:
    return {
        "key": key,
        "run": run.path,
        "state": run.state.value,
        "job_key": run.job_key,
        **_progress(run, scalars),
    }


def _progress(run: RunView, scalars: Sequence[str]) -> dict[str, Any]:
    return {
        **_pick(run, _PROGRESS_FIELDS),
        "step_unit": run.unit,
        "last_step_time": run.advanced_wall_time,
        "queues": run.queue_fill_ratios,
        "scalars": dict(list(chosen_scalars(run, scalars).items())[:MAX_SCALARS]),
    }


def _job(job: JobView, run: RunView, scalars: Sequence[str]) -> dict[str, Any]:
    return {
        **_progress(run, scalars),
        **_pick(job.reading, _JOB_FIELDS),
        **asdict(job.reading.owner),
        "run": job.run,
        "state": job.state,
        "phase": job.verdict.phase.value,
        "waits_for": job.waits_for,
        "ranks": [{"rank": rank.rank, "pid": rank.pid} for rank in job.reading.ranks],
        "processes": len(job.reading.pids),
        "gpus": list(job.gpus),
        "cpu_cores": job.activity.cpu_cores,
        "major_faults_per_second": job.activity.major_faults_per_second,
    }
