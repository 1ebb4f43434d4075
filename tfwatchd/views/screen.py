"""What `top` shows: a list of jobs, worst first, and below it the chosen one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.console import Console, Group, RenderableType
from rich.layout import Layout
from rich.table import Column, Table
from rich.text import Text

from tfwatchd.core.text import number, size
from tfwatchd.views import terminal
from tfwatchd.views.rows import alerts_of_no_job
from tfwatchd.views.terminal import Document
from tfwatchd.views.text import Styled, percent, printable, sentence, show, sparkline

SPARK_CELLS = 12
MIN_COLUMNS = 60
WIDE_COLUMNS = 110  # from which the list also has a chart of each rate, and each user
MIN_ROWS = 16
MIN_LISTED = 4
MAX_TROUBLES = 3
MIN_NAME_CELLS = 20
MIN_STATE_CELLS = 20  # in fewer, one word stands for the state
WORD_CELLS = 12
MAX_STATE_CELLS = 60  # beyond these, the name has the first claim on the space
_FIGURES = ("STEP", "LOSS", "LEFT")
# Each has its name in the history, its label, its form, and the least that a full bar stands for.
_CHARTS: Sequence[tuple[str, str, Callable[[float], str], float]] = (
    ("steps_per_second", "{unit}s/s", number, 0),
    ("loss", "loss", "{:.4g}".format, 0),
    ("queue_fill_ratio", "queue", percent, 1),
    ("input_wait_ratio", "input wait", percent, 1),
    ("gpu_utilization_ratio", "GPU busy", percent, 1),
    ("swap_in_bytes_per_second", "swap-in", lambda value: f"{size(value)}/s", 1 << 20),
    ("cpu_cores", "CPU cores", "{:.2f}".format, 1),
)


class Seen(NamedTuple):
    status: Document
    rates: Mapping[str, Sequence[float | None]]
    history: Mapping[str, Sequence[float | None]]  # of the chosen one


def draw(console: Console, seen: Seen, position: int, note: Styled) -> RenderableType:
    """`position` is that of the chosen job."""
    if console.width < MIN_COLUMNS or console.height < MIN_ROWS:
        return _line("The window is too small.")
    status = seen.status
    jobs = status["rows"]
    header = [_line(terminal.headline(status), "bold"), *_troubles(status)[:MAX_TROUBLES], _line("")]
    if jobs:
        rows = console.height - len(header) - 3  # without the list's heading, a blank line and the footer
        detail = _detail(console, seen, jobs[position], rows - min(MIN_LISTED, len(jobs)))
        body = Group(*header, _list(seen, position, console.width, rows - len(detail)), _line(""), *detail)
    else:
        body = Group(*header, Text(printable(status["watching"])))
    footer = Table.grid(Column(width=console.width - 20))
    footer.add_row(_line(*note), _line("  \u2191\u2193 choose  q quit", "dim"))
    screen = Layout()
    screen.split_column(Layout(body), Layout(footer, size=1))
    return screen


def _line(text: str, style: str = "") -> Text:
    """Rich finds no markup in a Text, but would pass an escape sequence on."""
    return Text(printable(text), style, no_wrap=True, overflow="ellipsis")


def _troubles(status: Document) -> list[Text]:
    """Those that belong to no job in the list."""
    alerts = [_line(alert["summary"], alert["severity"]) for alert in alerts_of_no_job(status)]
    return alerts + [_line(problem, "warning") for problem in status["problems"]]


def _list(seen: Seen, position: int, columns: int, rows: int) -> Table:
    jobs = seen.status["rows"]
    first = max(0, min(position - rows // 2, len(jobs) - rows))
    shown = jobs[first : first + rows]
    figures = list(map(terminal.progress_cells, shown))
    figure_widths = [2 + max(map(len, column)) for column in zip(_FIGURES, *figures, strict=True)]
    extra_widths = [SPARK_CELLS + 2, 10] if columns >= WIDE_COLUMNS else []
    places = [terminal.host_cells(seen.status, job.get("place", "")) for job in shown]
    host_heading = terminal.host_cells(seen.status, "HOST")
    host_widths = [2 + min(max(map(len, column)), columns // 4) for column in zip(host_heading, *places, strict=True)]
    free_cells = columns - 2 - sum(host_widths + figure_widths + extra_widths)
    name_cells = _name_cells(shown, free_cells)
    state_cells = max(WORD_CELLS, free_cells - name_cells)
    table = Table.grid(
        *(Column(width=width) for width in (2, *host_widths, name_cells)),
        *(Column(width=width, justify="right", no_wrap=True) for width in figure_widths),
        *(Column(width=width) for width in (*extra_widths, state_cells)),
    )
    heading = f"JOB ({position + 1} of {len(jobs)})" if len(shown) < len(jobs) else "JOB"
    extra_headings = ["  RATE", "  USER"][: len(extra_widths)]
    table.add_row("", *host_heading, _line(heading), *_FIGURES, *extra_headings, "  STATE", style="dim")
    for index, (job, place, cells) in enumerate(zip(shown, places, figures, strict=True), first):
        is_chosen = index == position
        extras = [f"  {sparkline(seen.rates.get(job['key'], ()), SPARK_CELLS)}", f"  {show(job['user'])}"]
        silenced = "silenced: " if job["silenced_until"] else ""
        state = silenced + job["state"] if state_cells >= MIN_STATE_CELLS else job["word"]
        table.add_row(
            _line(">" if is_chosen else "", "bold"),
            *map(_line, map(_end_of, place, [columns // 4])),
            _line(_end_of(job["name"], name_cells), "reverse" if is_chosen else ""),
            *map(_line, cells + extras[: len(extra_widths)]),
            _line(f"  {state}", job["level"]),
        )
    return table


def _name_cells(jobs: Sequence[Document], free_cells: int) -> int:
    """The names share these cells with the states."""
    longest = max(cell_len(printable(job["name"])) for job in jobs)
    most = max(free_cells // 2, free_cells - MAX_STATE_CELLS)
    return max(2, min(max(MIN_NAME_CELLS, min(longest, most)), free_cells - WORD_CELLS))


def _end_of(title: str, cells: int) -> str:
    """What does not fit is cut from the start, since the end tells the trials apart."""
    text = printable(title)
    if cell_len(text) <= cells:
        return text
    return "\u2026" + set_cell_size(text[::-1], cells - 1).rstrip()[::-1]


def _detail(console: Console, seen: Seen, job: Document, rows: int) -> list[Text]:
    charts = list(_charts(seen, job, console.width))[: rows - 3]
    lines: list[Text] = []
    for text, style in _sentences(seen.status, job):
        lines += Text(printable(text), style).wrap(console, console.width)
    shown = rows - 1 - len(charts)
    if len(lines) > shown:  # the last line runs on, and so ends in an ellipsis
        last = lines[shown - 1]
        lines[shown - 1 :] = [_line(f"{last.plain.rstrip()} {lines[shown].plain}", str(last.style))]
    title = _end_of(job["name"], console.width)
    path = _end_of(terminal.path_beside(job), max(1, console.width - cell_len(title) - 2))
    return [_line(f"{title}  {path}".rstrip(), "bold"), *lines, *charts]


def _sentences(status: Document, job: Document) -> Iterator[Styled]:
    yield Styled(sentence(job["state"]), job["level"])
    if notes := ", ".join(terminal.notes(status, job)):
        yield Styled(sentence(notes), "dim")
    if alerts := [alert for alert in status["alerts"] if alert["id"] in job["incidents"]]:
        *where, evidence, remedy = terminal.explained(alerts[0])
        yield from (Styled(line, "") for line in (*where, remedy, evidence))
    for advice in status["advice"]:
        if job["key"] in (advice["run"], advice["job_key"]):
            yield Styled(f"Advice: {advice['summary']}", "")


def _charts(seen: Seen, job: Document, columns: int) -> Iterator[Text]:
    unit = {run["key"]: run["step_unit"] for run in seen.status["runs"]}.get(job["key"], "step")
    host = seen.status["host"]
    hidden = "swap_in_bytes_per_second" if host and host["swap_total_bytes"] == 0 else ""
    for name, label, form, ceiling in _CHARTS:
        values = seen.history.get(name, ())
        if name != hidden and any(value is not None for value in values):
            bars = sparkline(values, columns - 24, ceiling)
            now = show(values[-1], form) if job["live"] else ""
            chart = _line(f"{label.format(unit=unit):10} {bars} {now:>11}")
            chart.stylize("dim", end=10)
            yield chart
