"""The status document as text. The answer comes first, and the figures after it."""

from collections.abc import Iterator, Mapping
from typing import Any

from tfwatchd.core.incidents import WHERE
from tfwatchd.core.text import duration, number, size
from tfwatchd.views.text import Block, Styled, Table, count, percent, plain, show

Document = Mapping[str, Any]
_NO_JOB: Document = {"cpu_cores": None, "gpus": ()}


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
    return f"{status['hostname']}: {status['headline']}"


def watching(status: Document) -> str:
    """For a screen with no job: a wrong folder is the likeliest reason."""
    tasks = []
    if folders := ", ".join(logdir["path"] for logdir in status["logdirs"]):
        tasks.append(f"reads the logs in {folders}")
    if status["discover"]:
        tasks.append("looks for training jobs on this host")
    return f"tfwatchd {' and '.join(tasks) or 'has no log folder to read'}."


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
    if status["rows"]:
        yield ""
        yield _table(status)
    else:
        yield status["watching"]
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
    lines = []
    for row in status["rows"]:
        job = jobs.get(row["job_key"], _NO_JOB)
        state = row["state"]
        if beside := ", ".join(filter(None, [path_beside(row), *notes(status, row)])):
            state += f"  [{beside}]"
        lines.append(
            [
                *host_cells(status, row.get("place", "")),
                row["name"],
                *progress_cells(row),
                show(row["user"]),
                show(row["pid"]),
                show(job["cpu_cores"], "{:.1f}".format),
                show(",".join(f"#{index}" for index in job["gpus"])),
                state,
            ]
        )
    headings = [*host_cells(status, "HOST"), "JOB", "STEP", "LOSS", "LEFT", "USER", "PID", "CORES", "GPU ID", "STATE"]
    styles = [row["level"] for row in status["rows"]]
    return Table(headings, lines, left=(0, headings.index("JOB"), headings.index("USER")), row_styles=styles)


def host_cells(document: Document, cell: str) -> list[str]:
    """Only a document of several hosts has that column."""
    return [cell] if "hosts" in document else []


def progress_cells(row: Document) -> list[str]:
    return [show(row["step"]), show(row["loss"]), show(row["left"])]


def path_beside(row: Document) -> str:
    """Empty if the name is that path."""
    return "" if row["run"] == row["name"] else row["run"]


def notes(status: Document, row: Document) -> Iterator[str]:
    yield from row["notes"]
    if row["silenced_until"]:
        yield f"silenced for {duration(max(0, row['silenced_until'] - status['time']))}"
