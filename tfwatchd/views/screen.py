"""What `top` shows: a list of jobs, worst first, and below it the chosen one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tfwatchd.core.text import clean, number, size
from tfwatchd.views import terminal
from tfwatchd.views.cells import fit, sparkline, width, wrap
from tfwatchd.views.terminal import show

Line = list[tuple[str, str]]  # pieces of text, each with its style
SPARK_CELLS = 12
MIN_COLUMNS, MIN_ROWS = 60, 16
_FIGURES: Sequence[tuple[str, str, Callable[[float], str], float]] = (
    ("steps_per_second", "steps/s", number, 0),
    ("queue_fill_ratio", "queue", "{:.0%}".format, 1),
    ("input_wait_ratio", "input wait", "{:.0%}".format, 1),
    ("gpu_utilization_ratio", "GPU busy", "{:.0%}".format, 1),
    ("swap_in_bytes_per_second", "swap-in", lambda value: f"{size(value)}/s", 1 << 20),
    ("cpu_cores", "CPU cores", "{:.2f}".format, 1),
)


class Seen(NamedTuple):
    status: Mapping[str, Any]
    rates: Mapping[str, Sequence[float | None]]
    history: Mapping[str, Sequence[float | None]]  # of the chosen one


def draw(seen: Seen, chosen: str, note: tuple[str, str], columns: int, rows: int) -> list[Line]:
    if columns < MIN_COLUMNS or rows < MIN_ROWS:
        return [[(fit("The window is too small.", columns), "")]]
    status, verdicts = seen.status, seen.status["verdicts"]
    top: list[Line] = [[(fit(clean(terminal.headline(status)), columns), "bold")]]
    others = [each["summary"] for each in status["alerts"] if not any(each["id"] in v["incidents"] for v in verdicts)]
    notes = [*((text, "critical") for text in others), *((text, "warning") for text in terminal.problems(status))]
    top.extend([(fit(clean(text), columns), style)] for text, style in notes[:3])
    footer = [(fit(clean(note[0]), columns - 20), note[1]), (fit("  \u2191\u2193 choose  q quit", 19), "over")]
    position = next((index for index, each in enumerate(verdicts) if each["key"] == chosen), None)
    if position is None:
        body: list[Line] = [[], *([(line, "")] for line in wrap(clean(terminal.no_job(status), 4096), columns)[:4])]
    else:
        room = rows - len(top) - 1
        detail = list(_detail(seen, verdicts[position], columns, room - 3 - min(4, len(verdicts))))
        body = [[], *_list(seen, position, columns, room - len(detail) - 2), [], *detail]
    return [*top, *body, *[list[tuple[str, str]]()] * (rows - len(top) - len(body) - 1), footer]


def _list(seen: Seen, position: int, columns: int, rows: int) -> Iterator[Line]:
    verdicts, jobs = seen.status["verdicts"], {job["key"]: job for job in seen.status["jobs"]}
    first = max(0, min(position - (rows - 1) // 2, len(verdicts) - rows + 1))
    shown, room = verdicts[first : first + rows - 1], columns - SPARK_CELLS - 32
    names = min(room, max(20, room // 2, room - 60), max(20, *(width(clean(terminal.title(each))) for each in shown)))
    names = names if room - names >= 24 else room
    heading = "RUN" + (f" ({position + 1} of {len(verdicts)})" if len(shown) < len(verdicts) else "")
    yield [(f"  {'STATE':8} {fit(heading, names)} {'STEPS/S':>{SPARK_CELLS + 8}}  USER", "over")]
    for index, each in enumerate(shown, first):
        rates, user = seen.rates.get(each["key"], ()), jobs.get(each["job_key"], {}).get("user") or "-"
        has_rate = rates and each["level"] != "over" and not terminal.counts_epochs(seen.status, each["key"])
        rate = show(rates[-1] if has_rate else None, number)
        yield [
            ("> " if index == position else "  ", "bold"),
            (fit(clean(each["state"]), 9), each["level"]),
            (_title(each, names), "chosen" if index == position else ""),
            (f" {sparkline(rates, SPARK_CELLS)} {fit(rate.rjust(7), 7)}  {fit(clean(user), 8)}", ""),
            (
                fit(f" {'Silenced. ' * bool(each.get('silenced_until'))}{clean(each['sentence'])}", room - names),
                "" if each["incidents"] else "over",
            ),
        ]


def _title(verdict: Mapping[str, Any], cells: int) -> str:
    """What does not fit is cut from the start of the run's path, since its end tells the trials apart."""
    name, run = clean(verdict.get("job_name", "")), clean(verdict["name"])
    if run.startswith(name):
        return fit(run, cells, keep_end=not name)
    if width(name) + width(run) + 3 <= cells:
        return fit(f"{name} ({run})", cells)
    name = fit(name, min(width(name), cells * 2 // 3))
    return f"{name} {fit(run, cells - width(name) - 1, keep_end=True)}"


def _detail(seen: Seen, verdict: Mapping[str, Any], columns: int, rows: int) -> Iterator[Line]:
    words = [(verdict["sentence"], verdict["level"])]
    words += [(f"Its alerts are {text}.", "over") for text in [terminal.silenced(seen.status, verdict)] if text]
    for alert in [each for each in seen.status["alerts"] if each["id"] in verdict["incidents"]][:1]:
        *where, evidence, remedy = terminal.explained(alert["evidence"], alert["advice"])
        words += [(line, "") for line in (*where, remedy, evidence)]
    for advice in seen.status["advice"]:
        words += [(f"Advice: {advice['summary']}", "")] if verdict["key"] in (advice["run"], advice["job_key"]) else []
    labels = {"steps/s": "epochs/s"} if terminal.counts_epochs(seen.status, verdict["key"]) else {}
    charts: list[Line] = [
        [
            (f"{labels.get(label, label):10} ", "over"),
            (f"{sparkline(values, columns - 24, ceiling)} {show(values[-1], form):>11}", ""),
        ]
        for name, label, form, ceiling in _FIGURES
        if (values := seen.history.get(name)) and any(each is not None for each in values)
    ][: max(0, rows - 3)]
    yield [(_title(verdict, columns), "bold")]
    lines = [(line, style) for text, style in words for line in wrap(clean(text, 4096), columns)]
    room = max(1, rows - 1 - len(charts))
    if len(lines) > room:
        lines[room - 1] = fit(f"{lines[room - 1][0]} {lines[room][0]}", columns), lines[room - 1][1]
    yield from ([line] for line in lines[:room])
    yield from charts
