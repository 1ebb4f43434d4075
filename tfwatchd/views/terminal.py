"""The status document as text. The answer comes first, and the figures after it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from tfwatchd.core.history.progress import STACK
from tfwatchd.core.incidents import WHERE
from tfwatchd.core.text import duration, number, size
from tfwatchd.views.text import Block, Styled, Table, count, percent, plain, show

Document = Mapping[str, Any]
_SCHEDULERS = {"slurm_job": "Slurm job", "pod": "pod", "container": "container", "unit": "unit"}
_NO_RUN: Document = {
    **dict.fromkeys(
        ("state", "step_source", "step", "total_steps", "loss", "seconds_left", "steps_per_second", "last_step_time")
    ),
    "run": "",
    "step_unit": "step",
}
_NO_JOB: Document = {"cpu_cores": None, "gpus": ()}
_LIVE = ("running", "starting", "waiting", "stalled", "starved", "slow")


def alert_lines(name: str, alert: Document) -> list[str]:
    done = [f"Done: {action}" for action in alert.get("actions", ())]
    return [f"{name}: {alert['summary']}", *(f"  {line}" for line in explained(alert) + done)]


def explained(alert: Document) -> list[str]:
    figures, has_place, place = alert["evidence"].partition(f". {WHERE}")
    remedy = f"Try: {alert['advice']}"
    if has_place:
        return [WHERE + place, f"Evidence: {figures}.", remedy]
    return [f"Evidence: {figures}", remedy]


def render(status: Document) -> str:
    return plain(lines(status))


def headline(status: Document) -> str:
    live = sum(run["state"] in _LIVE for run in status["runs"])
    line = f"{status['hostname']}: {count(len(status['alerts']), 'alert')}, {count(live, 'live run')}"
    if unlogged := sum(not job["run"] and job["step"] is None for job in status["jobs"]):
        line += f", {count(unlogged, 'job')} whose steps cannot be read"
    return line


def watching(status: Document) -> str:
    """For a screen with no job: a wrong folder is the likeliest reason."""
    tasks = []
    if folders := ", ".join(logdir["path"] for logdir in status["logdirs"]):
        tasks.append(f"reads the logs in {folders}")
    if status["discover"]:
        tasks.append("looks for training jobs on this host")
    return f"tfwatchd {' and '.join(tasks) or 'has no log folder to read'}."


def no_job(status: Document) -> str:
    return f"No job found. {status['watching']}"


def problems(status: Document) -> Iterator[str]:
    """What the daemon cannot do."""
    for logdir in status["logdirs"]:
        if logdir["missing"]:
            yield f"The log folder {logdir['path']} does not exist. Check the path, or wait until a job creates it."
    for source in status["sources"]:
        if not source["up"]:
            yield f"Cannot see {'GPUs' if source['name'] == 'nvml' else source['name']}: {source['problem']}"
    for receiver in status["receivers"]:
        if receiver["problem"]:
            yield f"Cannot reach {receiver['name']} ({receiver['waiting']} waiting): {receiver['problem']}"
    if status["state_problem"]:
        yield f"Nothing is recorded, and alerts would be lost if tfwatchd restarts: {status['state_problem']}"
    if status["reload_problem"]:
        yield f"The old settings are still in use: {status['reload_problem']}"


def lines(status: Document) -> Iterator[Block]:
    yield Styled(headline(status), "bold")
    for alert in status["alerts"]:
        yield ""
        yield from _alert(status, alert)
    if status["verdicts"]:
        yield ""
        yield _table(status)
    else:
        yield no_job(status)
    if any(run["state"] in _LIVE and run["job_key"] is None for run in status["runs"]):
        yield "No PID: the process is on another host or not visible to this user, so a hang cannot be detected."
    if status["older_files"]:
        yield f"Skipped: {count(status['older_files'], 'older log')}."
    if status["advice"]:
        yield ""
    for advice in status["advice"]:
        yield f"Advice: {advice['summary']}"
    yield ""
    yield from map(_gpu, status["gpus"])
    if status["host"]:
        yield _memory(status["host"])
    for problem in status["problems"]:
        yield Styled(problem, "warning")


def _since(status: Document, wall_time: float) -> str:
    return duration(max(0, status["time"] - wall_time))


def _alert(status: Document, alert: Document) -> Iterator[Block]:
    name = f"{alert['alert']} for {_since(status, alert['started'])}"
    if alert["silenced"]:
        name += " (silenced)"
    first, *rest = alert_lines(name, alert)
    yield Styled(first, alert["severity"])
    yield from rest


def _gpu(gpu: Document) -> str:
    figures = (
        f"{show(gpu['utilization_ratio'], percent)} busy,"
        f" {show(gpu['memory_used_bytes'], size)} of {show(gpu['memory_total_bytes'], size)},"
        f" {show(gpu['power_watts'], number)} W, {show(gpu['temperature_celsius'], number)} C"
    )
    return f"GPU {gpu['index']} ({gpu['name']}): {figures if gpu['up'] else 'does not answer'}"


def _memory(host: Document) -> str:
    memory = f"{show(host['memory_available_bytes'], size)} of {show(host['memory_total_bytes'], size)} available"
    swap = f"{show(host['swap_used_bytes'], size)} of {show(host['swap_total_bytes'], size)} swap in use"
    return f"Memory: {memory}, {'no swap' if host['swap_total_bytes'] == 0 else swap}"


def _table(status: Document) -> Table:
    jobs = {job["key"]: job for job in status["jobs"]}
    runs = runs_by_key(status)
    rows = []
    styles = []
    for verdict in status["verdicts"]:
        job = jobs.get(verdict["job_key"], _NO_JOB)
        run = runs[verdict["key"]]
        state = verdict["ending"] or ", ".join(_doing(status, verdict, run))
        if notes := ", ".join(filter(None, _notes(status, verdict, job, run))):
            state += f"  [{notes}]"
        owner = [show(verdict["user"]), show(verdict["pid"])]
        rows.append([verdict["title"], *progress_cells(run), *owner, *_job_cells(job), state])
        styles.append("" if verdict["level"] == "ok" else verdict["level"])
    headings = ["JOB", "STEP", "LOSS", "LEFT", "USER", "PID", "CORES", "GPU ID", "STATE"]
    return Table(headings, rows, left=(0, 4), row_styles=styles)


def runs_by_key(status: Document) -> Mapping[str, Document]:
    """Each figure of a job with no step is missing."""
    return defaultdict(lambda: _NO_RUN, {run["key"]: run for run in status["runs"]})


def progress_cells(run: Document) -> list[str]:
    """Its step of the total, its loss and its time left."""
    step = show(run["step"], "epoch {:,}".format if run["step_unit"] == "epoch" else "{:,}".format)
    if run["total_steps"]:
        step += f" / {run['total_steps']:,}"
    return [step, show(run["loss"], "{:.4g}".format), show(run["seconds_left"], duration)]


def _doing(status: Document, verdict: Document, run: Document) -> Iterator[str]:
    yield "training" if run["state"] == "running" else verdict["state"]
    if isinstance(rate := run["steps_per_second"], float) and rate > 0:
        is_slow_epoch = run["step_unit"] == "epoch" and rate <= 1
        yield f"{duration(1 / rate)} per epoch" if is_slow_epoch else f"{number(rate)} {run['step_unit']}s/s"
    if run["last_step_time"]:
        yield f"logged {_since(status, run['last_step_time'])} ago"


def _job_cells(job: Document) -> list[str]:
    return [show(job["cpu_cores"], "{:.1f}".format), show(",".join(f"#{index}" for index in job["gpus"]))]


def _notes(status: Document, verdict: Document, job: Document, run: Document) -> Iterator[str]:
    yield path_beside(verdict, run)
    if run["step_source"] == STACK:
        yield "no log, step from its stack"
    if job is not _NO_JOB:
        if run is _NO_RUN:
            yield "no log"
        yield from (f"{name} {job[key]}" for key, name in _SCHEDULERS.items() if job[key])
        if job["ranks"]:
            yield f"{len(job['ranks'])} ranks"
        if job["waits_for"]:
            yield f"waits for {job['waits_for']}"
    if verdict["silenced_until"]:
        yield silenced(status, verdict)


def path_beside(verdict: Document, run: Document) -> str:
    """Empty if the title is that path."""
    return "" if run["run"] == verdict["title"] else run["run"]


def silenced(status: Document, verdict: Document) -> str:
    return f"silenced for {duration(max(0, verdict['silenced_until'] - status['time']))}"
