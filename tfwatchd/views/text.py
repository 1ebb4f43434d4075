"""What the views are written in: lines, tables and figures. The daemon uses it too, so it imports no rich."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from tfwatchd.core.text import clean

MAX_LINE_LENGTH = 4096
_BARS = "\u2581\u2582\u2583\u2584\u2585\u2586\u2587\u2588"


class Styled(NamedTuple):
    text: str
    style: str  # a verdict's level, "bold", "dim", or "" for none


class Table(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: Collection[int] = ()  # the columns that hold words, not numbers
    row_styles: Sequence[str] = ()


Block = str | Styled | Table
Measure = Callable[[str], int]


def layout(blocks: Iterable[Block], width: Measure = len) -> Iterator[Styled]:
    """Every line is cleaned here, since a file or whatever listens on a port gave the words."""
    for block in blocks:
        match block:
            case Table(headings, rows, left, row_styles):
                lines = list(zip_longest(table([headings, *rows], left, width), ["dim", *row_styles], fillvalue=""))
            case Styled():
                lines = [block]
            case _:
                lines = [(block, "")]
        for text, style in lines:
            yield Styled(printable(text.rstrip()), style)


def plain(blocks: Iterable[Block]) -> str:
    return "".join(f"{line.text}\n" for line in layout(blocks))


def printable(text: str) -> str:
    return clean(text, MAX_LINE_LENGTH)


def table(rows: Sequence[Sequence[str]], left: Collection[int], width: Measure = len) -> Iterator[str]:
    """The last column is not padded, so that a path of any length can go there."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(width, column)) for column in zip(*rows, strict=True)]
    for *cells, last in rows:
        line = ""
        for column, cell in enumerate(cells):
            padding = " " * (widths[column] - width(cell))
            line += f"{cell}{padding}  " if column in left else f"{padding}{cell}  "
        yield line + last


def sparkline(values: Sequence[float | None], cells: int, ceiling: float = 0) -> str:
    """From zero, so that jitter stays flat. A missing reading is a blank."""
    values = values[-cells:]
    top = max([ceiling, *filter(None, values)]) or 1
    bars = (" " if value is None else _BARS[round(max(0, value) / top * (len(_BARS) - 1))] for value in values)
    return "".join(bars).rjust(cells)


def show(value: Any, form: Callable[[Any], str] = str, missing: str = "-") -> str:
    if value in (None, ""):
        return missing
    return value if isinstance(value, str) else form(value)  # what is not finite comes as text


def sentence(words: str) -> str:
    return f"{words[:1].upper()}{words[1:]}."


def percent(ratio: float) -> str:
    return f"{ratio:.0%}"


def share(part: float, whole: float) -> str:
    return percent(part / whole) if whole else "-"


def count(amount: int, noun: str, ending: str = "s") -> str:
    return f"{amount or 'no'} {noun}{'' if amount == 1 else ending}"


def clock(wall_time: float, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    try:
        return time.strftime(form, time.localtime(wall_time))
    except (OverflowError, OSError, ValueError):
        return "an impossible time"
