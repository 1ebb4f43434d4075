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
from tfwatchd.views.terminal import Document
from tfwatchd.views.text import Styled, percent, printable, show, sparkline

SPARK_CELLS = 12
MIN_COLUMNS = 60
WIDE_COLUMNS = 110  # from which the list also has each rate and user
MIN_ROWS = 16
MIN_LISTED = 4
MAX_TROUBLES = 3
MIN_NAME_CELLS = 20
MIN_SENTENCE_CELLS = 24
MAX_SENTENCE_CELLS = 60  # beyond these, the name has the first claim on the space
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
    """`position` is that of the chosen verdict."""
    if console.width < MIN_COLUMNS or console.height < MIN_ROWS:
        return _line("The window is too small.")
    status = seen.status
    verdicts = status["verdicts"]
    header = [_line(terminal.headline(status), "bold"), *_troubles(status)[:MAX_TROUBLES], _line("")]
    if verdicts:
        rows = console.height - len(header) - 3  # without the list's heading, a blank line and the footer
        detail = _detail(console, seen, verdicts[position], rows - min(MIN_LISTED, len(verdicts)))
        body = Group(*header, _list(seen, position, console.width, rows - len(detail)), _line(""), *detail)
    else:
        body = Group(*header, Text(printable(terminal.no_job(status))))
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
    listed = {incident for verdict in status["verdicts"] for incident in verdict["incidents"]}
    alerts = [_line(alert["summary"], "critical") for alert in status["alerts"] if alert["id"] not in listed]
    return alerts + [_line(problem, "warning") for problem in status["problems"]]


def _list(seen: Seen, position: int, columns: int, rows: int) -> Table:
    verdicts = seen.status["verdicts"]
    runs = terminal.runs_by_key(seen.status)
    first = max(0, min(position - rows // 2, len(verdicts) - rows))
    shown = verdicts[first : first + rows]
    figures = [terminal.progress_cells(runs[verdict["key"]]) for verdict in shown]
    figure_widths = [2 + max(map(len, column)) for column in zip(_FIGURES, *figures, strict=True)]
    extra_widths = [SPARK_CELLS + 2, 8, 10] if columns >= WIDE_COLUMNS else []
    free_cells = max(MIN_NAME_CELLS, columns - 11 - sum(figure_widths) - sum(extra_widths))
    name_cells = _name_cells(shown, free_cells)
    table = Table.grid(
        *(Column(width=width) for width in (2, 9, name_cells)),
        *(Column(width=width, justify="right", no_wrap=True) for width in figure_widths),
        *(Column(width=width) for width in (*extra_widths, free_cells - name_cells)),
    )
    heading = f"JOB ({position + 1} of {len(verdicts)})" if len(shown) < len(verdicts) else "JOB"
    table.add_row("", "STATE", _line(heading), *_FIGURES, *["", " STEPS/S", "  USER"][: len(extra_widths)], style="dim")
    for index, (verdict, cells) in enumerate(zip(shown, figures, strict=True), first):
        is_chosen = index == position
        run = runs[verdict["key"]]
        rate = None if run["step_unit"] == "epoch" else run["steps_per_second"]
        spark = sparkline(seen.rates.get(verdict["key"], ()), SPARK_CELLS)
        extras = [f"  {spark}", f" {show(rate, number):>7}", f"  {show(verdict['user'])}"]
        silenced = "Silenced. " if verdict["silenced_until"] else ""
        sentence = f"  {silenced}{verdict['sentence']}" if name_cells < free_cells else ""
        table.add_row(
            _line(">" if is_chosen else "", "bold"),
            _line(verdict["state"], verdict["level"]),
            _line(_end_of(verdict["title"], name_cells), "reverse" if is_chosen else ""),
            *map(_line, cells + extras[: len(extra_widths)]),
            _line(sentence, "" if verdict["incidents"] else "dim"),
        )
    return table


def _name_cells(verdicts: Sequence[Document], free_cells: int) -> int:
    """The names share these cells with the sentences, unless too little of a sentence would show."""
    longest = max(cell_len(printable(verdict["title"])) for verdict in verdicts)
    most = max(free_cells // 2, free_cells - MAX_SENTENCE_CELLS)
    cells = max(MIN_NAME_CELLS, min(longest, most))
    return cells if free_cells - cells >= MIN_SENTENCE_CELLS else free_cells


def _end_of(title: str, cells: int) -> str:
    """What does not fit is cut from the start, since the end tells the trials apart."""
    text = printable(title)
    if cell_len(text) <= cells:
        return text
    return "\u2026" + set_cell_size(text[::-1], cells - 1).rstrip()[::-1]


def _detail(console: Console, seen: Seen, verdict: Document, rows: int) -> list[Text]:
    charts = list(_charts(seen, verdict, console.width))[: rows - 3]
    lines: list[Text] = []
    for text, style in _sentences(seen.status, verdict):
        lines += Text(printable(text), style).wrap(console, console.width)
    shown = rows - 1 - len(charts)
    if len(lines) > shown:  # the last line runs on, and so ends in an ellipsis
        last = lines[shown - 1]
        lines[shown - 1 :] = [_line(f"{last.plain.rstrip()} {lines[shown].plain}", str(last.style))]
    run = terminal.runs_by_key(seen.status)[verdict["key"]]
    title = _end_of(verdict["title"], console.width)
    path = _end_of(terminal.path_beside(verdict, run), max(1, console.width - cell_len(title) - 2))
    return [_line(f"{title}  {path}".rstrip(), "bold"), *lines, *charts]


def _sentences(status: Document, verdict: Document) -> Iterator[Styled]:
    yield Styled(verdict["sentence"], verdict["level"])
    if verdict["silenced_until"]:
        yield Styled(f"Its alerts are {terminal.silenced(status, verdict)}.", "dim")
    if alerts := [alert for alert in status["alerts"] if alert["id"] in verdict["incidents"]]:
        *where, evidence, remedy = terminal.explained(alerts[0])
        yield from (Styled(line, "") for line in (*where, remedy, evidence))
    for advice in status["advice"]:
        if verdict["key"] in (advice["run"], advice["job_key"]):
            yield Styled(f"Advice: {advice['summary']}", "")


def _charts(seen: Seen, verdict: Document, columns: int) -> Iterator[Text]:
    unit = terminal.runs_by_key(seen.status)[verdict["key"]]["step_unit"]
    host = seen.status["host"]
    hidden = "swap_in_bytes_per_second" if host and host["swap_total_bytes"] == 0 else ""
    for name, label, form, ceiling in _CHARTS:
        values = seen.history.get(name, ())
        if name != hidden and any(value is not None for value in values):
            bars = sparkline(values, columns - 24, ceiling)
            chart = _line(f"{label.format(unit=unit):10} {bars} {show(values[-1], form):>11}")
            chart.stylize("dim", end=10)
            yield chart
