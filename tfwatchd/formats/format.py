"""What every progress format provides. The daemon and `inspect` read all formats through these."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, cast

from tfwatchd.core import frame
from tfwatchd.core.frame import Checkpoint, QueueFacts, SlowestOp

NO_STEP = frame.NO_STEP
# Of a step that is written as text. A float, and so Prometheus or a browser, holds no larger one exactly.
MAX_STEP = 2**53


# As Hugging Face's Trainer writes it, in its arguments and in its state. It is -1 in the arguments if epochs are given.
_MAX_STEPS = re.compile(rb'\n  "max_steps": (\d{1,12}),')


def total_of(count: float | None) -> int | None:
    return int(count) if count and 0 < count < MAX_STEP else None


def max_steps_in(text: bytes) -> int | None:
    found = _MAX_STEPS.search(text)
    return total_of(int(found[1])) if found else None


class Column(NamedTuple):
    """One tag's values, in the order of the file."""

    wall_times: Sequence[float]
    steps: Sequence[int]
    values: Sequence[float]


@dataclass
class Batch:
    """What a stretch of a file holds."""

    events: int = 0  # records, rows or progress lines
    damaged: int = 0
    # If not, wall times are seconds from an unknown start, or NaN, and the daemon times rows by their arrival.
    dated: bool = True
    last_wall_time: float | None = None  # only if dated
    scalars: dict[str, Column] = field(default_factory=dict)
    axes: dict[str, int] = field(default_factory=dict)  # by tag; it changes when the tag begins to count something else
    total_steps: int | None = None  # that the job is to make, if the file tells it here
    totals: dict[str, int | None] = field(default_factory=dict)  # the same for a tag that has a count of its own
    by_epoch: set[str] = field(default_factory=set)  # the tags whose steps are epochs
    moving_target: bool = False  # as in `Meaning`, by other words than those of its tags
    others: list[tuple[float, int, int]] = field(default_factory=list)  # summaries with no scalar: time, step, bytes
    checkpoints: list[tuple[int, Checkpoint]] = field(default_factory=list)  # with their steps
    exit_code: int | None = None

    def add(self, tag: str, wall_time: float, step: int, value: float) -> None:
        column = self.scalars.get(tag) or self.scalars.setdefault(tag, Column([], [], []))
        wall_times, steps, values = cast("tuple[list[float], list[int], list[float]]", column)
        wall_times.append(wall_time)
        steps.append(step)
        values.append(value)


@dataclass(frozen=True)
class Options:
    counts: Counter[str] = field(default_factory=Counter)  # what a limit left out, by the limit's name
    pattern: re.Pattern[str] | None = None  # the user's own, for console lines


class Reader(ABC):
    """Reads one file from its start. It keeps no descriptor, so that a deleted log frees its space."""

    offset = 0
    at_end = False  # the last read got as far as it could
    budget_bytes = 4 << 20  # what the daemon reads in one tick
    max_lag_bytes = 64 << 20  # if it is further behind, it skips to the end
    problem = ""  # why the file is no log of this format, in words for its user
    queues: tuple[QueueFacts, ...] = ()
    slowest_op: SlowestOp | None = None

    @abstractmethod
    def attach(self, fd: int, size: int, start: int = 0) -> None:
        """Go on from near the end, or from the start of a small file. Bytes before `start` are another job's."""

    @abstractmethod
    def was_rewritten(self, fd: int) -> bool:
        """The size cannot tell: a file can be truncated and grow past our position between two reads."""

    @abstractmethod
    def read(self, fd: int, size: int, budget_bytes: int) -> Iterator[Batch]:
        """Whole records up to `size`, in batches of bounded memory. A half-written one waits for the next call."""

    def finish(self) -> Iterator[Batch]:
        """The file will not grow, so a last line with no line break counts."""
        yield from ()

    def study(self, fd: int) -> None:  # noqa: B027
        """Costly work that only a live job is worth. It never waits."""


class LogFormat(Protocol):
    """A module in this folder. `known.py` lists them."""

    NAME: str

    def matches(self, name: str) -> bool:
        """Whether a file's name alone shows that it is a training log of this format."""

    def run_of(self, path: str, root: str) -> tuple[str, str]:
        """The folder that names the file's run, or "" if it names none, and the prefix of its tags."""

    def reader(self, options: Options) -> Reader: ...
