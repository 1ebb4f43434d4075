"""Python's tracebacks in a job's output: what was raised and where, and whether that ended the job."""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from tfwatchd.core.text import clean
from tfwatchd.formats.console.line import ESCAPE

MAX_NAME_LENGTH = 100
_HEADING = "Traceback (most recent call last):"
_FRAME = re.compile(r'  File "(?P<path>[^"]+)", line (?P<line>\d{1,9})(?:, in (?P<function>[\w<>.]+))?')
_EXCEPTION = re.compile(r"([A-Za-z_][\w.<>]*)(?:\((\w+)\))?(?::|\s*$)")  # Ray wraps it: RayTaskError(KeyError)
_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib(64)?/python\d|^<frozen ")
_OUTERMOST = ("<module>", "_run_module_as_main")
_COLOURED = re.compile(r"^\x1b\[|\x1b\[(1;)?35m")


class Traceback(NamedTuple):
    exception: str  # its type, and none of its text
    place: str  # such as "forward (model.py:212)"
    is_outermost: bool  # it went up through the whole script, as one that nothing catches does
    end: int  # the position of the exception's own line


def without_colour(line: str) -> str:
    """IPython, W&B and, from 3.13, Python itself colour their lines on a terminal."""
    return ESCAPE.sub("", line) if _COLOURED.search(line) else line


def is_heading(line: str) -> bool:
    """It can follow a bar on the same line. A loader's error quotes its worker's as the original."""
    return line.rstrip().endswith(_HEADING) and not line.startswith(("Original ", "C++ ", " +", "  +", "  |"))


def without_margins(lines: Sequence[str]) -> Iterator[str]:
    """A logger may put its own prefix before each line of a traceback."""
    margin = 0
    for line, following in zip_longest(lines, lines[1:], fillvalue=""):
        column = line.find(_HEADING)
        if following.startswith('  File "', column) and line[:column].strip():
            margin = column
        yield line[margin:]
        if column < 0 and not line.startswith(" ", margin):
            margin = 0


def find(lines: Sequence[str]) -> Iterator[Traceback]:
    frames: list[re.Match[str]] | None = None
    for position, line in enumerate(lines):
        if is_heading(line):
            frames = []
        elif frames is not None and (frame := _FRAME.match(line)):
            frames.append(frame)
        elif frames and not line.startswith(" "):
            if named := _EXCEPTION.match(line):
                exception = clean(named[2] or named[1], MAX_NAME_LENGTH)
                yield Traceback(exception, _place(frames), frames[0]["function"] in _OUTERMOST, position)
            frames = None


def _place(frames: Sequence[re.Match[str]]) -> str:
    """The job's own last line says more than one deep in a library."""
    own = [frame for frame in frames if not _LIBRARY.search(frame["path"])]
    frame = (own or frames)[-1]
    file = clean(frame["path"].rpartition("/")[2], MAX_NAME_LENGTH)
    return f"{clean(frame['function'] or '<module>', MAX_NAME_LENGTH)} ({file}:{frame['line']})"
