"""The document of `inspect` in words. The answer comes first."""

import heapq
import os
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any

from tfwatchd.core.accounts.account import Outcome
from tfwatchd.core.frame import Reason
from tfwatchd.core.reasons import How
from tfwatchd.core.text import duration, listed, number, size
from tfwatchd.views import accounts
from tfwatchd.views.text import Block, Styled, Table, clock, count, sentence, show, sparkline

MAX_LISTED = 3
SPARK_CELLS = 60
# Less of a run than this is its evaluations and checkpoints.
NOTABLE_RATIO = 0.05
_UNITS = {"events": "event", "console": "progress line", "container": "progress line"}
_NO_STEP = "Logged no step."
_ENDS = {"TrainingStalled": "stalled", "TrainingDied": "died"}
_LEVELS = {How.DIED: "critical", How.STOPPED: "warning", How.UNKNOWN: "unknown", How.FINISHED: "ok"}
_WORST_FIRST = list(_LEVELS.values())
_CLOCKS = {
    "modified": "The log has no dates like 2031-05-06, so times are counted back from when the file was last changed.",
    None: "The log has no times in seconds or as ISO 8601 dates, so its rate, gaps and slowdowns are not known.",
}


def _last_run(run: Mapping[str, Any]) -> tuple[int, Mapping[str, Any]]:
    """How many runs the log holds, and the steps and times of the last."""
    runs = run["separate_runs"]
    return runs, run["last_run"] if runs > 1 else run


def _loss(run: Mapping[str, Any]) -> Any:
    return run["scalars"][run["loss_tag"]]["last"] if run["loss_tag"] else None


def _course(run: Mapping[str, Any], last: Mapping[str, Any]) -> str:
    if last["last_step"] is None:
        return "logged no step"
    if last["first_step"] == last["last_step"]:
        return f"logged only {run['step_unit']} {last['last_step']:,}"
    lasted = f" in {duration(last['last_time'] - last['first_time'])}" if run["clock"] else ""
    return f"went from {run['step_unit']} {last['first_step']:,} to {last['last_step']:,}{lasted}"


def _at(run: Mapping[str, Any], step: int | None, total: int | None = None) -> str:
    return "with no step logged" if step is None else accounts.at_step(run["step_unit"], step, total)


def _in_words(ending: Mapping[str, Any]) -> tuple[str, str]:
    return accounts.how_and_why(ending["how"], ending["reason"], ending["error"])


def _last_alerts(run: Mapping[str, Any]) -> str:
    ends = (_ENDS[incident["alert"]] for incident in run["incidents"] if incident["is_final"])
    return " and ".join(dict.fromkeys(ends))


def _how_and_why(run: Mapping[str, Any]) -> tuple[str, str]:
    how = run["ending"]["how"]
    if how == How.FINISHED and run["broken_tag"]:
        return accounts.how_and_why(Outcome.DIVERGED, None)
    if how == How.UNKNOWN and (alerts := _last_alerts(run)):
        return alerts, ""
    return _in_words(run["ending"])


def outcome(run: Mapping[str, Any]) -> str:
    return "".join(_how_and_why(run))


def verdict(run: Mapping[str, Any]) -> tuple[str, list[str]]:
    """A level, and the sentences that have it: how the run ended, and how it went. Only a finished run is "ok"."""
    level, went = _how_it_went(run)
    level = min(level, _LEVELS[run["ending"]["how"]], key=_WORST_FIRST.index)
    how, why = _how_and_why(run)
    at = _at(run, _last_run(run)[1]["last_step"], run["total_steps"])
    if how == accounts.NOT_KNOWN:
        return level, [went, f"The log ends {at}, and does not say why. The job may still be running."]
    ended = sentence(f"{how} {at}{why}")
    return level, [ended] if went == _NO_STEP else [ended, went]


def _how_it_went(run: Mapping[str, Any]) -> tuple[str, str]:
    runs, last = _last_run(run)
    course = _course(run, last)
    went = f"Holds {runs:,} separate runs. The last one {course}" if runs > 1 else course.capitalize()
    if tag := run["broken_tag"]:
        return "critical", f"{went}, but {tag} ends as {run['scalars'][tag]['last']}."
    if alerts := _last_alerts(run):
        return "critical", f"{went}, and then {alerts}."
    if run["exit_code"]:
        return "critical", f"{went}, and then exited with status {run['exit_code']}."
    if risen := run["diverged"]:
        near = _at(run, risen["step"]).replace("at ", "near ")
        rose = f"{risen['tag']} rose from {risen['best']:.3g} to {risen['level']:.3g}"
        return "warning", f"{went}, but seems to have diverged {near}: {rose}."
    if run["lost_seconds"]:
        if any(gap.get("is_open") for gap in run["gaps"]):
            return "critical", f"{went}, and was still waiting for a batch at the end."
        troubles = run["gaps"] + run["slowdowns"] + run["restarts"]
        lost = sum(trouble["lost_seconds"] for trouble in troubles if trouble["time"] >= last["first_time"])
        if lost >= max(1, NOTABLE_RATIO * (last["last_time"] - last["first_time"])):
            return "warning", f"{went}, and lost {duration(lost)} of that."
    if run["incidents"]:
        return "warning", f"{went}, with {count(len(run['incidents']), 'incident')}."
    return "ok", f"{went}."


def _incidents(incidents: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    if incidents:
        yield f"{count(len(incidents), 'stored incident')}; tfwatchd incidents ID shows the details:"
    if len(incidents) > MAX_LISTED:
        yield f"  {len(incidents) - MAX_LISTED} earlier, and"
    for incident in incidents[-MAX_LISTED:]:
        cause = accounts.cause_in_words(incident["cause"])
        yield f"  {clock(incident['time'])}  {incident['alert']}, cause: {cause}, ID {incident['id']}"


def _longest(name: str, spans: Sequence[Mapping[str, Any]], template: str) -> Iterator[str]:
    if spans:
        lost = sum(span.get("lost_seconds", 0) for span in spans)
        yield count(len(spans), name) + (f", costing {duration(lost)}:" if lost else ":")
    longest = heapq.nlargest(MAX_LISTED, spans, key=itemgetter("seconds"))
    for span in sorted(longest, key=itemgetter("time")):
        rate = number(span.get("steps_per_second", 0))
        yield f"  {clock(span['time'])}  " + template.format(**span, lasted=duration(span["seconds"]), rate=rate)
    if len(spans) > MAX_LISTED:
        yield f"  and {len(spans) - MAX_LISTED} shorter"


def _troubles(run: Mapping[str, Any]) -> Iterator[str]:
    unit = run["step_unit"]
    resumed = [restart for restart in run["restarts"] if not restart["starts_over"]]
    new = [restart for restart in run["restarts"] if restart["starts_over"]]
    yield from _longest("gap", run["gaps"], f"nothing for {{lasted}} after {unit} {{step:,}}")
    yield from _longest("slowdown", run["slowdowns"], f"{{rate}} {unit}s/s for {{lasted}}")
    yield from _longest("restart", resumed, f"from {unit} {{from_step:,}} to {{to_step:,}}, after {{lasted}}")
    yield from _longest("new run", new, f"began {{lasted}} after the previous run reached {unit} {{from_step:,}}")
    yield from _longest("queue dip", run["queue_dips"], "{tag} was almost empty for {lasted}")


def _short(path: str, run: str) -> str:
    return os.path.basename(path) if path == run else path.removeprefix(f"{run}/")


def facts(run: Mapping[str, Any]) -> Iterator[str]:
    ending = run["ending"]
    if ending["error"] and ending["reason"] != Reason.EXCEPTION:
        yield f"Where: {ending['error']}."
    if ending["advice"]:
        yield f"Try: {ending['advice']}"
    yield from _incidents(run["incidents"])
    if run["step_is_guess"]:
        yield "Its steps are a guess: they come from a bar with no label, and the log has no loss."
    if run["last_epoch"]:
        yield "Steps are added up over the epochs. The last was step {step:,} of epoch {epoch:,}.".format(
            **run["last_epoch"]
        )
    if run["usual_steps_per_second"]:
        counter = f", measured with the tag {run['step_tag']}" if run["step_tag"] else ""
        yield f"Usually {number(run['usual_steps_per_second'])} {run['step_unit']}s/s{counter}."
    if isinstance(last := _loss(run), float):
        yield f"{run['loss_tag']} ends as {last:.4g}."
    if isinstance(run["input_wait_ratio"], float):
        yield f"Waited for its input {run['input_wait_ratio']:.0%} of the time, as its probe measured."
    if run["evaluation_seconds"]:
        yield f"Its evaluations took {duration(run['evaluation_seconds'])}, which does not count as lost time."
    if broken := run["first_not_finite"]:
        when = "" if broken["time"] is None else f", {clock(broken['time'])}"
        yield f"{broken['tag']} was first {broken['value']} {_at(run, broken['step'])}{when}."
    if run["clock"]:
        yield from _troubles(run)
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
    elif not run["has_time_zone"]:
        yield "The log's times have no time zone, so they are shown as written."
    if others := [_short(path, run["run"]) for path in run["outputs"] if path != run["source"]]:
        yield f"Saved output that is taken for this run's: {listed(others, MAX_LISTED)}."
    for other in run["other_endings"]:
        yield f"The job that wrote {_short(other['path'], run['run'])} {''.join(_in_words(other))}."
    held = f"{run['events']:,} {_UNITS.get(run['format'], 'row')}s with {count(len(run['scalars']), 'scalar tag')}"
    where = count(run["files"], "file") if run["format"] == "events" else _short(run["source"], run["run"])
    ended = f", until {clock(run['last_time'])}" if run["last_time"] else ""
    yield f"{held} in {where} of {size(run['bytes'])}{ended}."


def _rates(run: Mapping[str, Any]) -> list[float | None]:
    """Evenly over time."""
    _, last = _last_run(run)
    seconds = last["last_time"] - last["first_time"]
    return [_rate_at(run, last["first_time"] + seconds * (cell + 0.5) / SPARK_CELLS) for cell in range(SPARK_CELLS)]


def _rate_at(run: Mapping[str, Any], wall_time: float) -> float | None:
    """A rate holds for the stretch that it ends. While the job was down, there is none."""
    if any(restart["time"] - restart["seconds"] < wall_time < restart["time"] for restart in run["restarts"]):
        return None
    rates = run["series"]["steps_per_second"]
    at = bisect_left(rates, wall_time, key=itemgetter(0))
    return float(min(rates[at][1], 1.5 * run["usual_steps_per_second"])) if at < len(rates) else None


def _losses(run: Mapping[str, Any]) -> list[float | None]:
    means = [mean if isinstance(mean, float) else None for _, mean in run["series"]["loss"]]  # a sum can overflow
    return [means[cell * len(means) // SPARK_CELLS] for cell in range(SPARK_CELLS)]


def _chart(run: Mapping[str, Any]) -> Iterator[str]:
    if run["usual_steps_per_second"] and len(run["series"]["steps_per_second"]) > 2:
        yield f"  {run['step_unit']}s/s {sparkline(_rates(run), SPARK_CELLS, run['usual_steps_per_second'])}"
    elif not run["clock"] and len(run["series"]["loss"]) > 2:
        yield f"  loss    {sparkline(_losses(run), SPARK_CELLS)}"


def _names(paths: Sequence[str]) -> list[str]:
    """The parts in which they differ."""
    split = [path.split("/") for path in paths]
    shared = set(split[0]).intersection(*split)
    return ["/".join(part for part in parts if part not in shared) or parts[-1] for parts in split]


def _row(name: str, run: Mapping[str, Any]) -> list[str]:
    step = _last_run(run)[1]["last_step"]
    steps = show(step, "{:,}".format) + (f" / {run['total_steps']:,}" if run["total_steps"] else "")
    return [name, steps, show(_loss(run), "{:.4g}".format), outcome(run)]


def worst_first(runs: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    return sorted(runs, key=lambda run: _WORST_FIRST.index(verdict(run)[0]))


def outcomes(runs: Sequence[Mapping[str, Any]]) -> Table:
    rows = list(map(_row, _names([run["run"] for run in runs]), runs))
    return Table(("RUN", "STEP", "LOSS", "ENDING"), rows, left=(0,), row_styles=[verdict(run)[0] for run in runs])


def notes(report: Mapping[str, Any]) -> Iterator[Styled]:
    for advice in report["advice"]:
        yield Styled(f"Advice: {advice['summary']}", "")
    for problem in report["problems"]:
        yield Styled(f"Not read: {problem}", "warning")


def lines(report: Mapping[str, Any], charts: bool) -> Iterator[Block]:
    shown = _WORST_FIRST
    if len(report["runs"]) > 1:
        yield outcomes(report["runs"])
        yield ""
        shown = ["critical", "warning"]
    for run in report["runs"]:
        level, sentences = verdict(run)
        if level not in shown:
            continue
        yield Styled(run["run"], "bold")
        yield from (Styled(f"  {sentence}", level) for sentence in sentences)
        if charts:
            yield from _chart(run)
        yield from (f"  {fact}" for fact in facts(run))
        yield ""
    yield from notes(report)
