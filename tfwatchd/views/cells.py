"""Text on a terminal's grid: its width, its colour, and sparklines."""

import os
import unicodedata
from collections.abc import Sequence
from typing import IO

STYLES = {"critical": "1;31", "warning": "33", "ok": "32", "over": "2", "unknown": "2", "bold": "1", "chosen": "7"}
_BARS = "\u2581\u2582\u2583\u2584\u2585\u2586\u2587\u2588"


def wants_colour(stream: IO[str]) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def paint(text: str, style: str) -> str:
    return f"\x1b[{STYLES[style]}m{text}\x1b[0m" if style in STYLES else text


def _width(char: str) -> int:
    return 0 if unicodedata.category(char) in ("Mn", "Me") else 2 if unicodedata.east_asian_width(char) in "WF" else 1


def width(text: str) -> int:
    return len(text) if text.isascii() else sum(map(_width, text))


def _head(text: str, cells: int) -> str:
    for position, char in enumerate(text):
        if (cells := cells - _width(char)) < 0:
            return text[:position]
    return text


def fit(text: str, cells: int, keep_end: bool = False) -> str:
    """Exactly that wide. A path is told by its end."""
    if width(text) > cells > 0:
        text = "\u2026" + _head(text[::-1], cells - 1)[::-1] if keep_end else _head(text, cells - 1) + "\u2026"
    return text + " " * (cells - width(text)) if cells > 0 else ""


def wrap(text: str, cells: int) -> list[str]:
    lines = []
    while width(text) > cells > 1:
        head = _head(text, cells)
        head = head[: head.rindex(" ")] if " " in head[cells // 2 :] else head
        lines.append(head)
        text = text[len(head) :].lstrip()
    return [*lines, text]


def sparkline(values: Sequence[float | None], cells: int, ceiling: float = 0) -> str:
    """From zero, so that jitter stays flat. A missing reading is a blank."""
    values = values[-cells:]
    top = max([ceiling, *(value for value in values if value is not None)]) or 1
    bars = (" " if each is None else _BARS[round(max(0, each) / top * (len(_BARS) - 1))] for each in values)
    return "".join(bars).rjust(cells)
