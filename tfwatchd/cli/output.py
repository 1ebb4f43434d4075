"""Where the commands write: the terminal, a pipe or a file. `run` and `exec` stay clear of it, since rich is large."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import IO, Any, TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text
from rich.theme import Theme

from tfwatchd.core.errors import Failed
from tfwatchd.core.text import size
from tfwatchd.views import strict_json
from tfwatchd.views.text import Block, layout

PROGRESS_AFTER_SECONDS = 0.5
_THEME = Theme(
    {
        "critical": "bold red",
        "warning": "yellow",
        "fine": "green",
        "ok": "green",
        "unknown": "dim",
        "waiting": "none",
        "ended": "dim",
    }
)


class PlainConsole(Console):
    """Reads nothing into a text, and styles only a terminal. Under NO_COLOR, rich alone would keep bold and dim."""

    def __init__(self, file: IO[str]) -> None:
        super().__init__(
            file=file,
            force_terminal=file.isatty(),
            color_system=None if os.environ.get("NO_COLOR") else "auto",
            theme=_THEME,
            markup=False,
            emoji=False,
            highlight=False,
        )

    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with 1, but a reader such as head is no failure


def show(blocks: Iterable[Block]) -> None:
    """Lines are never wrapped or cut."""
    text = Text()
    for line in layout(blocks, cell_len):
        text.append(*line).append("\n")
    text.rstrip()
    PlainConsole(sys.stdout).print(text, soft_wrap=True)


def answer(as_json: bool, document: Mapping[str, Any], blocks: Iterable[Block]) -> None:
    if as_json:
        print(strict_json.pretty(document), flush=True)
    else:
        show(blocks)


@contextlib.contextmanager
def progress(total_bytes: int) -> Iterator[Callable[[int], None]]:
    """Yields what to call with each count of bytes read. The bar shows on a terminal, once that has taken a moment."""
    console = PlainConsole(sys.stderr)
    done = TextColumn(f"{{task.percentage:3.0f}}% of {size(total_bytes)},")
    columns = (BarColumn(30), done, TimeRemainingColumn(compact=True), TextColumn("left"))
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False, redirect_stderr=False)
    task = bar.add_task("", total=total_bytes)
    due = time.monotonic() + PROGRESS_AFTER_SECONDS

    def advance(count: int) -> None:
        bar.advance(task, count)
        if console.is_interactive and not bar.live.is_started and time.monotonic() >= due:
            bar.start()
            console.show_cursor()  # or it would stay hidden if we were killed

    try:
        yield advance
    finally:
        bar.live.stop()


@contextlib.contextmanager
def writing(path: str) -> Iterator[TextIO]:
    try:
        with open(path, "w", encoding="utf-8") as file:
            yield file
    except OSError as error:
        raise Failed(f"cannot write {path}: {error.strerror}") from None


def is_one_of(target: str, paths: Iterable[str]) -> bool:
    """Under any name, so that a command never writes over what it reads."""
    return os.path.exists(target) and any(map(partial(os.path.samefile, target), filter(os.path.exists, paths)))


def wrote(*paths: str | None) -> list[str]:
    return [f"Wrote {path}." for path in paths if path]
