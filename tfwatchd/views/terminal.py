"""The status document as plain text. The answer comes first, and the figures after it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from tfwatchd.core.text import clean, duration, number, size

_NAMES = {"slurm_job": "Slurm job", "pod": "pod", "container": "container", "unit": "unit"}
_LIVE = ("running", "starting", "waiting", "stalled", "starved", "slow")


def alert_lines(name: str, summary: str, evidence: str, remedy: str) -> list[str]:
    return [f"{name}: {summary}", f"  Evidence: {evidence}", f"  Try: {remedy}"]


def render(status: Mapping[str, Any]) -> str:
    return text(_lines(status))


def text(lines: Iterable[str]) -> str:
    # Cleaned again, since a file or whatever listens on a port gave the words.
    return "".join(clean(line.rstrip(), max_length=4096) + "\n" for line in lines)


def table(rows: Sequence[Sequence[str]], left: Collection[int] = (0,)) -> Iterator[str]:
    """A path comes last, so that neither its length nor its script can break the columns."""
    widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]) - 1)]
    for *cells, last in rows:
        aligned = (cell.ljust(widths[at]) if at in left else cell.rjust(widths[at]) for at, cell in enumerate(cells))
        yield "  ".join([*aligned, last])


def _lines(status: Mapping[str, Any]) -> Iterator[str]:
    live = sum(run["state"] in _LIVE for run in status["runs"])
    unlogged = sum(not job["run"] for job in status["jobs"])
    counts = [count(len(status["alerts"]), "alert"), count(live, "live run")]
    yield f"{status['hostname']}: {', '.join(counts)}" + (f", {count(unlogged, 'job')} with no log" if unlogged else "")
    for alert in status["alerts"]:
        name = f"{alert['alert']} for {duration(max(0, status['time'] - alert['started']))}"
        yield from ["", *alert_lines(name, alert["summary"], alert["evidence"], alert["advice"])]
    if status["runs"] or status["jobs"]:
        yield from ["", *_runs(status)]
    if status["older_files"]:
        yield f"Not followed: {count(status['older_files'], 'older event file')}."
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
    for source in status["sources"]:
        if not source["up"]:
            yield f"Cannot see {source['name']}: {source['problem']}"
    for receiver in status["receivers"]:
        if receiver["problem"]:
            yield f"Cannot reach {receiver['name']} ({receiver['waiting']} waiting): {receiver['problem']}"
    if status["state_problem"]:
        yield f"A restart would forget its alerts, and nothing is recorded: {status['state_problem']}"
    if status["reload_problem"]:
        yield f"The old settings are still in use: {status['reload_problem']}"


def _runs(status: Mapping[str, Any]) -> Iterator[str]:
    jobs = {job["key"]: job for job in status["jobs"]}
    rows = [["STATE", "STEP", "STEPS/S", "LOGGED", "USER", "PID", "CORES", "GPU", "RUN"]]
    without_log = [
        {"state": job["state"] or "unknown", "job_key": key, "run": f"({job['program']}, no log)"}
        for key, job in jobs.items()
        if not job["run"]
    ]
    for run in (*status["runs"], *without_log):
        job = jobs.get(run["job_key"], {})
        notes = [f"{name} {job[key]}" for key, name in _NAMES.items() if job.get(key)]
        notes += [f"{len(job['ranks'])} ranks"] if job.get("ranks") else []
        notes += [f"waits for {job['waits_for']}"] if job.get("waits_for") else []
        rows.append(
            [
                run["state"],
                show(run.get("step"), "{:,}".format),
                show(run.get("steps_per_second"), number),
                show(run.get("last_step_time"), lambda when: f"{duration(max(0, status['time'] - when))} ago"),
                job.get("user") or "-",
                show(job.get("pid"), str),
                show(job.get("cpu_cores"), "{:.1f}".format),
                ",".join(map(str, job.get("gpus", ()))) or "-",
                run["run"] + (f"  [{', '.join(notes)}]" if notes else ""),
            ]
        )
    yield from table(rows, left=(0, 4))
    if any(run["state"] in _LIVE and run["job_key"] is None for run in status["runs"]):
        yield "A run with no PID has its writer on another host or out of this user's sight: a hang there is not seen."


def show(value: Any, form: Callable[[Any], str]) -> str:
    return "-" if value is None else value if isinstance(value, str) else form(value)


def count(amount: int, noun: str) -> str:
    return f"{amount or 'no'} {noun}{'' if amount == 1 else 's'}"
