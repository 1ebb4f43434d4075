"""The snapshot as Prometheus metrics. A missing reading is no series, never a zero."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from prometheus_client.metrics_core import Metric

from tfwatchd import __version__, bugs
from tfwatchd.core.frame import GpuReading, Role, Wait
from tfwatchd.core.frame.missing import Missing, Reading
from tfwatchd.core.snapshot import NO_LOG, JobView, Outputs, RunState, RunView, Snapshot
from tfwatchd.views.catalog import HELP
from tfwatchd.views.verdicts import is_silenced

MAX_SCALARS = 50
MAX_QUEUES = 20
CAPS = (
    "files",
    "jobs",
    "ranks",
    "exits",
    "processes",
    "threads",
    "folders",
    "tag_values",
    "oversized_records",
    "lagging_bytes",
    "unreadable_files",
    "graphs_and_traces",
)
_DEFAULT_ROLES = (Role.LOSS, Role.ACCURACY, Role.LEARNING_RATE)

Sample = tuple[str, Mapping[str, str], Reading | None]


def families(snapshot: Snapshot, scalars: Sequence[str], outputs: Outputs) -> list[Metric]:
    found: dict[str, Metric] = {}
    seen = set()
    for name, labels, value in _samples(snapshot, scalars, outputs):
        series = (name, *labels.items())
        # A repeated series would make Prometheus refuse the scrape.
        if value is None or isinstance(value, Missing) or series in seen:
            continue
        seen.add(series)
        if name not in found:
            kind = "counter" if name.endswith("_total") else "gauge"
            found[name] = Metric(f"tfwatchd_{name.removesuffix('_total')}", HELP[name], kind)
        found[name].add_sample(f"tfwatchd_{name}", dict(labels), value)
    return list(found.values())


def _samples(snapshot: Snapshot, scalars: Sequence[str], outputs: Outputs) -> Iterator[Sample]:
    frame = snapshot.frame
    for run in snapshot.runs:
        with bugs.contained("the metrics"):
            yield from _run(run, {"run": run.path}, scalars, frame.wall_time)
    for job in snapshot.jobs:
        with bugs.contained("the metrics"):
            yield from _job(job)
            if job.progress is not NO_LOG:
                yield from _run(job.progress, {"run": "", "pid": str(job.reading.pid)}, scalars, frame.wall_time)
    for gpu in frame.known_gpus:
        yield from _gpu(gpu)
    host = frame.known_host
    yield from _series("host_cpu_seconds_total", {}, "mode", host.cpu_seconds_total)
    yield from _series("host_pressure_seconds_total", {}, "resource", host.pressure_seconds_total)
    yield from _fields("host_", host, {})
    for incident in snapshot.incidents:
        finding = incident.finding
        labels = {"alert": finding.alert.value, "cause": finding.cause, "run": finding.run, **dict(finding.labels)}
        labels["severity"] = finding.severity
        yield "alert_active", labels, 1
        yield "alert_silenced", labels, is_silenced(incident, outputs.silences) or None
    for alert, cause, user, seconds in snapshot.lost:
        yield "gpu_lost_seconds_total", {"alert": alert, "cause": cause, "user": user}, seconds
    for source in frame.sources:
        yield "source_up", {"source": source.name}, not source.problem
        yield "source_poll_seconds", {"source": source.name}, source.poll_seconds
    for cap in CAPS:
        yield "dropped_total", {"what": cap}, frame.totals.dropped.get(cap, 0)
    yield "dropped_total", {"what": "requests"}, outputs.refused_requests
    yield "dropped_total", {"what": "log_lines"}, outputs.dropped_log_lines
    yield "internal_errors_total", {}, outputs.internal_errors
    for receiver in outputs.receivers:
        labels = {"receiver": receiver.name}
        yield "receiver_up", labels, not receiver.problem
        yield "receiver_waiting_alerts", labels, receiver.waiting
        yield from _series("receiver_messages_total", labels, "outcome", receiver.outcomes)
    yield "state_up", {}, not outputs.state_problem
    yield "config_last_reload_successful", {}, not outputs.reload_problem
    yield "events_read_total", {}, frame.totals.events
    yield "damaged_records_total", {}, frame.totals.damaged_records
    yield "hidden_processes", {}, frame.totals.hidden_processes
    yield "last_tick_timestamp_seconds", {}, frame.wall_time
    yield "build_info", {"version": __version__}, 1


def chosen_scalars(run: RunView, patterns: Sequence[str]) -> dict[str, float]:
    """Those asked for by name come first, so that the cap never costs them."""
    named = [tag for tag in run.tracks if tag and any(fnmatchcase(tag, pattern) for pattern in patterns)]
    usual = [tag for tag, track in run.tracks.items() if track.meaning.role in _DEFAULT_ROLES]
    return {tag: run.tracks[tag].last.value for tag in sorted(named) + sorted(usual, key=lambda tag: (len(tag), tag))}


def _run(run: RunView, labels: Mapping[str, str], patterns: Sequence[str], wall_time: float) -> Iterator[Sample]:
    yield from _fields("run_", run, labels)
    if run.seconds_left is not None:
        yield "run_expected_end_timestamp_seconds", labels, wall_time + run.seconds_left
    yield "run_last_step_timestamp_seconds", labels, run.advanced_wall_time
    yield from _states(labels, run.group, run.state)
    queues = list(run.queue_fill_ratios.items())
    scalars = list(chosen_scalars(run, patterns).items())
    yield from _series("run_queue_fill_ratio", labels, "queue", dict(queues[:MAX_QUEUES]))
    yield from _series("run_scalar", labels, "tag", dict(scalars[:MAX_SCALARS]))
    yield "run_omitted_tags", labels, len(queues[MAX_QUEUES:]) + len(scalars[MAX_SCALARS:])


def _states(labels: Mapping[str, str], group: str, current: RunState) -> Iterator[Sample]:
    if group:
        labels = {**labels, "group": group}
    for state in RunState:
        yield "run_state", {**labels, "state": state.value}, state is current


def _job(view: JobView) -> Iterator[Sample]:
    job = view.reading
    labels = {"run": view.run, "pid": str(job.pid)}
    cgroup = job.known_cgroup
    about = {"name": job.name, "program": job.program, "cgroup": cgroup.path}
    yield "job_info", {**labels, **about, **job.owner.labels}, 1
    if view.state and not view.run:
        yield from _states(labels, job.owner.group, view.state)
    if job.owner.group:
        grouped = {**labels, "group": job.owner.group, "user": job.owner.user}
        waits = view.waiting_since_wall_time is not None
        yield "job_group_share_ratio", grouped, job.group_ratio
        yield "job_waiting_since_timestamp_seconds", grouped, view.waiting_since_wall_time
        yield "job_in_collective", grouped, view.in_collective if waits else None
    yield "job_ranks", labels, len(job.parts)
    yield "job_processes", labels, len(job.pids)
    yield "job_storage_waiting_threads", labels, sum(thread.wait is Wait.STORAGE for thread in job.threads)
    yield from _fields("job_", job, labels)
    for index in view.gpus:
        yield "job_gpu_info", {**labels, "gpu": str(index)}, 1
    yield from _fields("job_cgroup_", cgroup, labels)
    yield from _series("job_cgroup_pressure_seconds_total", labels, "resource", cgroup.pressure_seconds_total)


def _gpu(gpu: GpuReading) -> Iterator[Sample]:
    labels = {"gpu": str(gpu.index), "uuid": gpu.uuid}
    yield "gpu_info", {**labels, "name": gpu.name}, 1
    yield "gpu_up", labels, gpu.answered
    yield "gpu_processes", labels, None if isinstance(gpu.processes, Missing) else len(gpu.processes)
    yield from _series("gpu_throttled", labels, "reason", gpu.throttled)
    yield "gpu_reset_due", labels, bool(gpu.reset_reason) if gpu.reset_reason or gpu.remapped_rows_total else None
    yield from _series("gpu_remapped_rows_total", labels, "errors", gpu.remapped_rows_total)
    for part, work in gpu.work.items():
        own = {**labels, "mig": part} if part else labels
        yield "gpu_sm_activity_ratio", own, work.cores_ratio
        yield "gpu_tensor_activity_ratio", own, work.matrix_ratio
        yield "gpu_memory_activity_ratio", own, work.memory_ratio
        for name, rate in work.bytes_per_second.items():
            link, _, direction = name.partition(" ")
            yield "gpu_traffic_bytes_per_second", {**own, "link": link, "direction": direction}, rate
    yield from _fields("gpu_", gpu, labels)


def _series(name: str, labels: Mapping[str, str], label: str, values: Mapping[str, Reading]) -> Iterator[Sample]:
    """One for each key, which becomes the value of `label`."""
    for key, value in values.items():
        yield name, {**labels, label: key}, value


@cache
def _exported(prefix: str, kind: type) -> list[tuple[str, str]]:
    return [(prefix + field.name, field.name) for field in fields(kind) if prefix + field.name in HELP]


def _fields(prefix: str, reading: Any, labels: Mapping[str, str]) -> Iterator[Sample]:
    """Each number in a reading whose name the catalog has. A test holds each name in it to a scrape."""
    for name, field in _exported(prefix, reading.__class__):
        if isinstance(value := getattr(reading, field), int | float):
            yield name, labels, value
