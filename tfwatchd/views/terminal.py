"""The status document as plain text. The answer comes first, and the figures after it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from tfwatchd.core.incidents import WHERE
from tfwatchd.core.text import clean, duration, number, size
from tfwatchd.views.cells import paint

_NAMES = {"slurm_job": "Slurm job", "pod": "pod", "container": "container", "unit": "unit"}
_LIVE = ("running", "starting", "waiting", "stalled", "starved", "slow")


def alert_lines(name: str, summary: str, evidence: str, remedy: str) -> list[str]:
    return [f"{name}: {summary}", *(f"  {line}" for line in explained(evidence, remedy))]


def explained(evidence: str, remedy: str) -> list[str]:
    figures, found, where = evidence.partition(f". {WHERE}")
    return [*([WHERE + where] if found else []), f"Evidence: {figures}{found[:1]}", f"Try: {remedy}"]


def render(status: Mapping[str, Any], coloured: bool = False) -> str:
    return styled(_lines(status), coloured)


def text(lines: Iterable[str]) -> str:
    return styled(((line, "") for line in lines), coloured=False)


def styled(lines: Iterable[tuple[str, str]], coloured: bool) -> str:
    # Cleaned again, since a file or whatever listens on a port gave the words.
    return "".join(
        paint(clean(line.rstrip(), max_length=4096), style if coloured else "") + "\n" for line, style in lines
    )


def table(rows: Sequence[Sequence[str]], left: Collection[int] = (0,)) -> Iterator[str]:
    """A path comes last, so that neither its length nor its script can break the columns."""
    widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]) - 1)]
    for *cells, last in rows:
        aligned = (cell.ljust(widths[at]) if at in left else cell.rjust(widths[at]) for at, cell in enumerate(cells))
        yield "  ".join([*aligned, last])


def headline(status: Mapping[str, Any]) -> str:
    stepping = [job for job in status["jobs"] if not job["run"] and job.get("step") is not None]
    live = sum(run["state"] in _LIVE for run in (*status["runs"], *stepping))
    unlogged = sum(not job["run"] for job in status["jobs"]) - len(stepping)
    counts = [count(len(status["alerts"]), "alert"), count(live, "live run")]
    return f"{status['hostname']}: {', '.join(counts)}" + (
        f", {count(unlogged, 'job')} with no log" if unlogged else ""
    )


def watching(status: Mapping[str, Any]) -> str:
    """For a screen with no job: a wrong folder is the likeliest reason."""
    folders = ", ".join(each["path"] for each in status["logdirs"])
    places = [f"reads the logs in {folders}"] if folders else []
    places += ["looks for training jobs on this host"] if status["discover"] else []
    return f"tfwatchd {' and '.join(places) or 'has no log folder to read'}."


def no_job(status: Mapping[str, Any]) -> str:
    return f"No job found. {status.get('watching', '')}"


def problems(status: Mapping[str, Any]) -> Iterator[str]:
    """What the daemon cannot do."""
    for each in status.get("logdirs", ()):
        if each["missing"]:
            yield f"The log folder {each['path']} does not exist. Check the path, or wait until a job creates it."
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


def _lines(status: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield headline(status), "bold"
    for alert in status["alerts"]:
        name = f"{alert['alert']} for {duration(max(0, status['time'] - alert['started']))}"
        name += " (silenced)" if alert.get("silenced") else ""
        first, *rest = alert_lines(name, alert["summary"], alert["evidence"], alert["advice"])
        rest += [f"  Done: {each}" for each in alert.get("actions", ())]
        yield from [("", ""), (first, alert["severity"]), *((line, "") for line in rest)]
    if status["verdicts"]:
        yield from [("", ""), *_runs(status)]
    else:
        yield no_job(status), ""
    yield from ((line, "") for line in _figures(status))
    yield from ((line, "warning") for line in problems(status))


def _figures(status: Mapping[str, Any]) -> Iterator[str]:
    if status["older_files"]:
        yield f"Skipped: {count(status['older_files'], 'older log')}."
    if status["advice"]:
        yield from ["", *(f"Advice: {advice['summary']}" for advice in status["advice"])]
    yield ""
    for gpu in status["gpus"]:
        figures = (
            f"{show(gpu['utilization_ratio'], '{:.0%}'.format)} busy,"
            f" {show(gpu['memory_used_bytes'], size)} of {show(gpu['memory_total_bytes'], size)},"
            f" {show(gpu['power_watts'], number)} W, {show(gpu['temperature_celsius'], number)} C"
        )
        yield f"GPU {gpu['index']} ({gpu['name']}): {figures if gpu['up'] else 'does not answer'}"
    if host := status["host"]:
        memory = f"{show(host['memory_available_bytes'], size)} of {show(host['memory_total_bytes'], size)} available"
        swap = f"{show(host['swap_used_bytes'], size)} of {show(host['swap_total_bytes'], size)} swap in use"
        yield f"Memory: {memory}, {'no swap' if host['swap_total_bytes'] == 0 else swap}"


def _runs(status: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    jobs, runs = {job["key"]: job for job in status["jobs"]}, {run["run"]: run for run in status["runs"]}
    rows = [["STATE", "STEP", "STEPS/S", "LOGGED", "USER", "PID", "CORES", "GPU ID", "RUN"]]
    for verdict in status["verdicts"]:
        job = jobs.get(verdict["job_key"], {})
        run = runs.get(verdict["key"]) or (job if job.get("step") is not None else {})
        notes = (["no log"] if not run else []) + [f"{name} {job[key]}" for key, name in _NAMES.items() if job.get(key)]
        notes += [f"{len(job['ranks'])} ranks"] if job.get("ranks") else []
        notes += [f"waits for {job['waits_for']}"] if job.get("waits_for") else []
        notes += [f"{duration(1 / rate)} per epoch"] if (rate := _epochs_per_second(run)) else []
        notes += filter(None, [silenced(status, verdict)])
        by_epoch = run.get("step_unit") == "epoch"
        rows.append(
            [
                verdict["state"],
                show(run.get("step"), ("epoch {:,}" if by_epoch else "{:,}").format),
                show(None if by_epoch else run.get("steps_per_second"), number),
                show(run.get("last_step_time"), lambda when: f"{duration(max(0, status['time'] - when))} ago"),
                job.get("user") or "-",
                show(job.get("pid"), str),
                show(job.get("cpu_cores"), "{:.1f}".format),
                ",".join(f"#{index}" for index in job.get("gpus", ())) or "-",
                title(verdict) + (f"  [{', '.join(notes)}]" if notes else ""),
            ]
        )
    levels = ["over", *(each["level"] if each["level"] != "ok" else "" for each in status["verdicts"])]
    yield from zip(table(rows, left=(0, 4)), levels, strict=True)
    if any(run["state"] in _LIVE and run["job_key"] is None for run in status["runs"]):
        yield "No PID: the process is on another host or not visible to this user, so a hang cannot be detected.", ""


def _epochs_per_second(run: Mapping[str, Any]) -> float:
    rate = run.get("steps_per_second")
    return rate if run.get("step_unit") == "epoch" and isinstance(rate, float) and rate <= 1 else 0


def counts_epochs(status: Mapping[str, Any], key: str) -> bool:
    return any(run["run"] == key and run.get("step_unit") == "epoch" for run in status["runs"])


def silenced(status: Mapping[str, Any], verdict: Mapping[str, Any]) -> str:
    until = verdict.get("silenced_until")
    return f"silenced for {duration(max(0, until - status['time']))}" if until else ""


def title(verdict: Mapping[str, Any]) -> str:
    name, job_name = verdict["name"], verdict.get("job_name", "")
    return str(name) if name.startswith(job_name) else f"{job_name} ({name})"


def show(value: Any, form: Callable[[Any], str]) -> str:
    return "-" if value is None else value if isinstance(value, str) else form(value)


def count(amount: int, noun: str) -> str:
    return f"{amount or 'no'} {noun}{'' if amount == 1 else 's'}"
