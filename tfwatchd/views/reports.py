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
_ENDS = {"TrainingStalled": "stalled", "TrainingDied": "died"}
_CLOCKS = {
    "modified": "The log has no absolute times, so times are counted back from when the file was last changed.",
    None: "The log has no times in seconds or as ISO 8601 dates, so its rate, gaps and slowdowns are not known.",
}


def clock(wall_time: float, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    try:
        return time.strftime(form, time.localtime(wall_time))
    except (OverflowError, OSError, ValueError):
        return "an impossible time"


def _last_run(run: Mapping[str, Any]) -> tuple[int, Mapping[str, Any]]:
    """How many runs the log holds, and the steps and times of the last."""
    runs = 1 + sum(each["starts_over"] for each in run["restarts"] or ())
    return runs, run["last_run"] if runs > 1 else run


def verdict(run: Mapping[str, Any]) -> tuple[str, str]:
    """A level and a sentence."""
    runs, last = _last_run(run)
    if last["last_step"] is None:
        went, level, seconds = "Logged no step", "unknown", 0
    else:
        went, level = f"Went from {run['step_unit']} {last['first_step']:,} to {last['last_step']:,}", "ok"
        seconds = last["last_time"] - last["first_time"] if run["clock"] else 0
        went += f" in {duration(seconds)}" if run["clock"] else ""
        went = (
            f"Logged only {run['step_unit']} {last['last_step']:,}" if last["first_step"] == last["last_step"] else went
        )
    went = f"Holds {runs:,} separate runs. The last one {went[0].lower()}{went[1:]}" if runs > 1 else went
    if tag := run["broken_tag"]:
        return "critical", f"{went}, but {tag} ends as {run['scalars'][tag]['last']}."
    if ends := [_ENDS[each["alert"]] for each in run["incidents"] if each["is_final"]]:
        return "critical", f"{went}, and then {' and '.join(dict.fromkeys(ends))}."
    if run["exit_code"]:
        return "critical", f"{went}, and then exited with status {run['exit_code']}."
    if any(each.get("is_open") for each in run["gaps"] or ()):
        return "critical", f"{went}, and was still waiting for a batch at the end."
    troubles = (each for name in ("gaps", "slowdowns", "restarts") for each in run[name] or ())
    lost = sum(each["lost_seconds"] for each in troubles if runs == 1 or each["time"] >= last["first_time"])
    if lost >= max(1, NOTABLE_RATIO * seconds):
        return "warning", f"{went}, and lost {duration(lost)} of that."
    if run["incidents"]:
        return "warning", f"{went}, with {count(len(run['incidents']), 'incident')}."
    return level, f"{went}."


def _incidents(found: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    if found:
        yield f"{count(len(found), 'stored incident')}; tfwatchd incidents ID shows the details:"
    if len(found) > MAX_LISTED:
        yield f"  {len(found) - MAX_LISTED} earlier, and"
    for each in found[-MAX_LISTED:]:
        yield f"  {clock(each['time'])}  {each['alert']}, cause {each['cause']}, ID {each['id']}"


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
    yield from _incidents(run["incidents"])
    if run["usual_steps_per_second"]:
        counter = f", measured with the tag {run['step_tag']}" if run["step_tag"] else ""
        yield f"Usually {number(run['usual_steps_per_second'])} {run['step_unit']}s/s{counter}."
    if run["loss_tag"] and isinstance(last := run["scalars"][run["loss_tag"]]["last"], float):
        yield f"{run['loss_tag']} ends as {last:.4g}."
    if isinstance(run["input_wait_ratio"], float):
        yield f"Waited for its input {run['input_wait_ratio']:.0%} of the time, as its probe measured."
    if run["evaluation_seconds"]:
        yield f"Its evaluations took {duration(run['evaluation_seconds'])}, which does not count as lost time."
    if broken := run["first_not_finite"]:
        step = "" if broken["step"] is None else f" at {run['step_unit']} {broken['step']:,}"
        when = "" if broken["time"] is None else f", {clock(broken['time'])}"
        yield f"{broken['tag']} was {'first ' if step or when else ''}{broken['value']}{step}{when}."
    if run["clock"]:
        unit = run["step_unit"]
        yield from _longest("gap", run["gaps"], f"nothing for {{lasted}} after {unit} {{step:,}}")
        yield from _longest("slowdown", run["slowdowns"], f"{{rate}} {unit}s/s for {{lasted}}")
        resumed, new = ([each for each in run["restarts"] if each["starts_over"] is kind] for kind in (False, True))
        yield from _longest("restart", resumed, f"from {unit} {{from_step:,}} to {{to_step:,}}, after {{lasted}}")
        yield from _longest("new run", new, f"began {{lasted}} after the previous run reached {unit} {{from_step:,}}")
        yield from _longest("queue dip", run["queue_dips"], "{tag} was almost empty for {lasted}")
    if run["checkpoints"]:
        last = run["checkpoints"][-1]
        yield f"{count(len(run['checkpoints']), 'checkpoint')}; the last is {last['path']}, {clock(last['time'])}."
    if run["damaged_records"]:
        yield f"Damaged in {count(run['damaged_records'], 'place')}; the other records were read."
    if run["unfinished_bytes"]:
        yield f"Its last {size(run['unfinished_bytes'])} are incomplete: the file is being written, or was cut off."
    if run["omitted_values"]:
        yield f"It has too many tags: {count(run['omitted_values'], 'value')} of the extra tags are left out."
    if run["clock"] in _CLOCKS:
        yield _CLOCKS[run["clock"]]
    held = f"{run['events']:,} {_UNITS.get(run['format'], 'row')}s with {count(len(run['scalars']), 'scalar tag')}"
    where = count(run["files"], "file") if run["format"] == "events" else _short(run["source"], run["run"])
    ended = f", until {clock(run['last_time'])}" if run["last_time"] else ""
    yield f"{held} in {where} of {size(run['bytes'])}{ended}."


def _rates(run: Mapping[str, Any]) -> list[float | None]:
    """Evenly over time. A rate holds for the stretch that it ends."""
    points, (_, last) = run["series"]["steps_per_second"], _last_run(run)
    start, end = last["first_time"], last["last_time"]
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
        if charts and run["usual_steps_per_second"] and len(run["series"]["steps_per_second"]) > 2:
            yield f"  {run['step_unit']}s/s {sparkline(_rates(run), SPARK_CELLS)}", ""
        elif charts and not run["clock"] and len(run["series"]["loss"]) > 2:
            yield f"  loss    {sparkline(_losses(run), SPARK_CELLS)}", ""
        yield from ((f"  {fact}", "") for fact in facts(run))
        yield "", ""
    yield from ((f"Advice: {each['summary']}", "") for each in report["advice"])
    yield from ((f"Not read: {each}", "warning") for each in report["problems"])
