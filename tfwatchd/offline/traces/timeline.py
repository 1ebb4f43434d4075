"""What every format is read into: spans of time on lanes. They are kept in arrays, since a trace can have millions."""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

MAX_SPANS = 20_000_000
MAX_NAMES = 500_000
MAX_NAME_LENGTH = 512
MAX_LANES = MAX_STEPS = 100_000
# Microseconds: some thirty thousand years. Sums of such times stay finite.
MAX_MICROS = 1e18
# Most Python calls are shorter, and count as their caller's time.
MIN_CALL_MICROS = 100


class Unreadable(Exception):
    """Ends the sentence "the file ..."."""


class Untraced(Unreadable):
    """It is whole, and holds nothing to add up."""


class Kind(IntEnum):
    OP = 0
    WAIT = 1  # for input
    COPY = 2  # between the host and a device
    STAGE = 3  # of the input pipeline
    WRAPPER = 4  # an op, unless the trace has the op itself inside it
    IDLE = 5  # only launches a kernel, or waits for another device
    SCOPE = 6
    ALLOCATION = 7
    RUNTIME = 8  # a call into CUDA or HIP
    CALLER = 9  # a Python function, or a part that the user has named


class Op(NamedTuple):
    name: str
    type: str
    kind: Kind = Kind.OP
    scope: str = ""
    device: str = ""  # known only once it is added up


class Step(NamedTuple):
    start: float
    end: float
    number: int


class Span(NamedTuple):
    at: int  # its place in the lane's arrays
    op: Op
    start: float
    length: float
    depth: int  # how many spans it lies in


class Lane:
    """A host's thread, until its reader knows better. Times are in microseconds."""

    def __init__(self, name: str = "") -> None:
        self.name = name
        self.device = "CPU"
        self.nests = True
        self.runs_kernels = False
        self.starts = array("d")
        self.lengths = array("d")
        self.sizes = array("d")
        self.ops: list[Op] = []
        self.marks_steps = False

    def move_to(self, device: str, runs_kernels: bool = True) -> None:
        self.device = device
        self.nests = False
        self.runs_kernels = runs_kernels

    def spans(self) -> Iterator[Span]:
        """By start, and the outer span first."""
        order = sorted(range(len(self.ops)), key=self.lengths.__getitem__, reverse=True)
        order.sort(key=self.starts.__getitem__)
        open_until: list[float] = []
        for at in order:
            start = self.starts[at]
            length = self.lengths[at]
            # By its middle, since rounding can put its end past its parent's.
            while open_until and open_until[-1] <= start + length / 2:
                open_until.pop()
            yield Span(at, self.ops[at], start, length, len(open_until))
            if self.nests:
                open_until.append(start + length)


class Timeline:
    def __init__(self, format: str) -> None:
        self.format = format
        self.framework: str | None = None  # where the format does not tell it
        # By thread and type. They have lanes of their own, since they do not nest with the ops.
        self.callers: dict[tuple[Lane, str], Lane] = defaultdict(Lane)
        self.lanes: dict[tuple[object, object], Lane] = {}
        self.steps: list[Step] = []
        self.steps_adjoin = False  # the trace runs on from one step to the next
        self.devices: set[str] = set()  # that the job had, used or not
        self._ops: dict[Op, Op] = {}
        self.skipped_events = 0
        self.span_count = 0

    def shared(self, op: Op) -> Op:
        """One object for all the spans of an op."""
        if known := self._ops.get(op):
            return known
        op = Op(op.name[:MAX_NAME_LENGTH], op.type[:MAX_NAME_LENGTH], op.kind, op.scope[:MAX_NAME_LENGTH])
        check_limit(len(self._ops), MAX_NAMES, "distinct ops")
        return self._ops.setdefault(op, op)

    def lane(self, device: object, name: object) -> Lane:
        if (lane := self.lanes.get((device, name))) is None:
            check_limit(len(self.lanes), MAX_LANES, "threads")
            lane = self.lanes[device, name] = Lane(str(name)[:MAX_NAME_LENGTH])
        return lane

    def add(self, lane: Lane, op: Op, start: float, length: float, size_bytes: float = 0) -> None:
        if not (-MAX_MICROS < start < MAX_MICROS and 0 <= length < MAX_MICROS and 0 <= size_bytes < MAX_MICROS):
            self.skipped_events += 1
            return
        check_limit(self.span_count, MAX_SPANS, "events")
        self.span_count += 1
        lane.ops.append(self.shared(op))
        lane.starts.append(start)
        lane.lengths.append(length)
        lane.sizes.append(size_bytes)

    def add_caller(self, thread: Lane, name: str, type: str, start: float, length: float) -> None:
        if length >= MIN_CALL_MICROS:
            self.add(self.callers[thread, type], Op(name, type, Kind.CALLER), start, length)

    def add_step(self, start: float, end: float, number: int) -> None:
        check_limit(len(self.steps), MAX_STEPS, "steps")
        if -MAX_MICROS < start < end < MAX_MICROS:
            self.steps.append(Step(start, end, number))
        elif math.isnan(end):
            self.skipped_events += 1


def check_limit(count: int, most: int, what: str) -> None:
    if count >= most:
        raise Unreadable(f"is too large, with over {most:,} {what}; trace fewer steps")
