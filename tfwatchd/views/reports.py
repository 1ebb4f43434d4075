"""The document of `inspect` in words. The answer comes first."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tfwatchd.core.text import duration, number, size
from tfwatchd.views.cells import sparkline
from tfwatchd.views.terminal import count

MAX_LISTED = 3
SPARK_CELLS = 60
# Less of a run than this is its evaluations and checkpoints.
NOTABLE_RATIO = 0.05
_UNITS = {"events": "event", "console": "progress line", "container": "progress line"}
_CLOCKS = {
    "modified": "The log has no dates, so times are counted back from when the file was last changed.",
    None: "The log has no times, so its rate, gaps and slowdowns are not known.",
}


def clock(wall_time: float, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    try:
        return time.strftime(form, time.localtime(wall_time))
    except (OverflowError, OSError, ValueError):
        return "an impossible time"


def verdict(run: Mapping[str, Any]) -> tuple[str, str]:
    """A level and a sentence."""
    if run["last_step"] is None:
        went, level, seconds = "Logged no step", "unknown", 0
    else:
        went, level = f"Went from step {run['first_step']:,} to {run['last_step']:,}", "ok"
        seconds = run["last_time"] - run["first_time"] if run["clock"] else 0
        went += f" in {duration(seconds)}" if run["clock"] else ""
        went = f"Logged only step {run['last_step']:,}" if run["first_step"] == run["last_step"] else went
    if (broken := run["first_not_finite"]) and run["scalars"][broken["tag"]]["last"] in ("NaN", "+Inf", "-Inf"):
        return "critical", f"{went}, but {broken['tag']} ends as {run['scalars'][broken['tag']]['last']}."
    if run["exit_code"]:
        return "critical", f"{went}, and then exited with status {run['exit_code']}."
    if (run["lost_seconds"] or 0) >= max(1, NOTABLE_RATIO * seconds):
        return "warning", f"{went}, and lost {duration(run['lost_seconds'])} of that."
    return level, f"{went}."


def _longest(name: str, found: Sequence[Mapping[str, Any]], words: str) -> Iterator[str]:
    if found:
        lost = sum(each.get("lost_seconds", 0) for each in found)
        yield count(len(found), name) + (f", costing {duration(lost)}:" if lost else ":")
    for each in sorted(sorted(found, key=lambda each: -each["seconds"])[:MAX_LISTED], key=lambda each: each["time"]):
        rate = number(each.get("steps_per_second", 0))
        yield f"  {clock(each['time'])}  " + words.format(**each, lasted=duration(each["seconds"]), rate=rate)
    if len(found) > MAX_LISTED:
        yield f"  and {len(found) - MAX_LISTED} shorter"


def _short(path: str, run: str) -> str:
    return os.path.basename(path) if path == run else path.removeprefix(f"{run}/")


def facts(run: Mapping[str, Any]) -> Iterator[str]:
    if run["usual_steps_per_second"]:
        counter = f", by the tag {run['step_tag']}" if run["step_tag"] else ""
        yield f"Usually {number(run['usual_steps_per_second'])} steps/s{counter}."
    if run["loss_tag"] and isinstance(last := run["scalars"][run["loss_tag"]]["last"], float):
        yield f"{run['loss_tag']} ends as {last:.4g}."
    if isinstance(run["input_wait_ratio"], float):
        yield f"Waited for its input {run['input_wait_ratio']:.0%} of the time, by its probe."
    if broken := run["first_not_finite"]:
        step = "" if broken["step"] is None else f" at step {broken['step']:,}"
        when = "" if broken["time"] is None else f", {clock(broken['time'])}"
        yield f"{broken['tag']} was {'first ' if step or when else ''}{broken['value']}{step}{when}."
    if run["clock"]:
        yield from _longest("gap", run["gaps"], "nothing for {lasted} after step {step:,}")
        yield from _longest("slowdown", run["slowdowns"], "{rate} steps/s for {lasted}")
        yield from _longest("restart", run["restarts"], "from step {from_step:,} to {to_step:,}, after {lasted}")
        yield from _longest("queue dip", run["queue_dips"], "{tag} was drained for {lasted}")
    if run["checkpoints"]:
        last = run["checkpoints"][-1]
        yield f"{count(len(run['checkpoints']), 'checkpoint')}; the last is {last['path']}, {clock(last['time'])}."
    if run["damaged_records"]:
        yield f"Damaged in {count(run['damaged_records'], 'place')}; the records around were read."
    if run["unfinished_bytes"]:
        yield f"Its last {size(run['unfinished_bytes'])} are no whole record: it is being written, or was cut off."
    if run["omitted_values"]:
        yield f"It has too many tags: {count(run['omitted_values'], 'value')} of further ones are left out."
    if run["clock"] in _CLOCKS:
        yield _CLOCKS[run["clock"]]
    held = f"{run['events']:,} {_UNITS.get(run['format'], 'row')}s with {count(len(run['scalars']), 'scalar tag')}"
    where = count(run["files"], "file") if run["format"] == "events" else _short(run["source"], run["run"])
    ended = f", until {clock(run['last_time'])}" if run["last_time"] else ""
    yield f"{held} in {where} of {size(run['bytes'])}{ended}."


def _rates(run: Mapping[str, Any]) -> list[float | None]:
    """Evenly over time. A rate holds for the stretch that it ends."""
    points, start, end = run["series"]["steps_per_second"], run["first_time"], run["last_time"]
    found: list[float | None] = []
    for cell in range(SPARK_CELLS):
        at = start + (end - start) * (cell + 0.5) / SPARK_CELLS
        down = any(each["time"] - each["seconds"] < at < each["time"] for each in run["restarts"])
        found.append(
            None
            if down
            else next((min(rate, 1.5 * run["usual_steps_per_second"]) for t, rate in points if t >= at), None)
        )
    return found


def _losses(run: Mapping[str, Any]) -> list[float | None]:
    means = [mean if isinstance(mean, float) else None for _, mean in run["series"]["loss"]]  # a sum can overflow
    return [means[cell * len(means) // SPARK_CELLS] for cell in range(SPARK_CELLS)]


def lines(report: Mapping[str, Any], charts: bool) -> Iterator[tuple[str, str]]:
    for run in report["runs"]:
        level, sentence = verdict(run)
        yield from [(run["run"], "bold"), (f"  {sentence}", level)]
        if charts and len(run["series"]["steps_per_second"]) > 2:
            yield f"  steps/s {sparkline(_rates(run), SPARK_CELLS)}", ""
        elif charts and not run["clock"] and len(run["series"]["loss"]) > 2:
            yield f"  loss    {sparkline(_losses(run), SPARK_CELLS)}", ""
        yield from ((f"  {fact}", "") for fact in facts(run))
        yield "", ""
    yield from ((f"Advice: {each['summary']}", "") for each in report["advice"])
    yield from ((f"Not read: {each}", "warning") for each in report["problems"])
