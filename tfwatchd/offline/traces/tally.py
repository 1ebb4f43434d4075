"""Adds a timeline up: each op's own time in the steps that count, and how long each device was busy."""

import heapq
import math
from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median

from tfwatchd.offline.traces import profiler
from tfwatchd.offline.traces.timeline import Kind, Lane, Op, Step, Timeline, Unreadable, Untraced

# A first step that takes this much longer than those after it is still warming up.
WARM_UP_FACTOR = 1.25
_MAX_WARM_UP_STEPS = 50
_COUNTED = (Kind.OP, Kind.WAIT, Kind.COPY, Kind.WRAPPER)


@dataclass(slots=True)
class Sum:
    micros: float = 0
    calls: int = 0
    size_bytes: float = 0


@dataclass
class Tally:
    steps: list[Step]  # empty if the trace marks none
    warm_up_steps: int
    micros: float = 0  # of all those steps
    waiting_micros: float = 0
    ops: dict[tuple[Op, str], Sum] = field(default_factory=lambda: defaultdict(Sum))  # by device too
    busy_micros: dict[str, float] = field(default_factory=dict)


class _Stretches:
    """Time in which any of some spans was under way. They come in order."""

    def __init__(self) -> None:
        self._starts, self._ends = array("d"), array("d")

    def add(self, start: float, end: float) -> None:
        if self._ends and start <= self._ends[-1]:
            self._ends[-1] = max(self._ends[-1], end)
        else:
            self._starts.append(start)
            self._ends.append(end)

    def __iter__(self) -> Iterator[tuple[float, float]]:
        return zip(self._starts, self._ends, strict=True)


def _union(several: Iterable[_Stretches]) -> float:
    total, reached = 0.0, -math.inf
    for start, end in heapq.merge(*several):
        if end > reached:
            total, reached = total + end - max(start, reached), end
    return total


def _steps(timeline: Timeline, chosen: int | None) -> tuple[list[Step], int]:
    steps: list[Step] = []
    for step in sorted(timeline.steps, key=lambda each: (each.start, -each.end)):
        if steps and step.start < steps[-1].end:  # another thread's or another rank's mark
            steps[-1] = steps[-1]._replace(end=max(step.end, steps[-1].end))
            continue
        if steps and timeline.steps_adjoin:  # a loop may fetch its batch outside the mark
            steps[-1] = steps[-1]._replace(end=step.start)
        steps.append(step)
    if chosen is not None:
        if not (found := [step for step in steps if step.number == chosen]):
            has = f"its steps go from {steps[0].number} to {steps[-1].number}" if steps else "it marks no steps"
            raise Unreadable(f"has no step {chosen}: {has}")
        return found, 0
    lengths, first = [step.end - step.start for step in steps], 0
    while first < min(len(steps) // 2, _MAX_WARM_UP_STEPS) and lengths[first] > WARM_UP_FACTOR * median(
        lengths[first + 1 :]
    ):
        first += 1
    return steps[first:], first


class _Counter:
    def __init__(self, timeline: Timeline, tally: Tally) -> None:
        self.busy: dict[Lane, _Stretches] = defaultdict(_Stretches)
        self.waits: dict[Lane, _Stretches] = defaultdict(_Stretches)
        self.first, self.last = math.inf, -math.inf
        self._ops, self._tally, self._starts = timeline.ops, tally, [step.start for step in tally.steps]
        kernels = [lane for lane in timeline.lanes.values() if lane.runs_kernels]
        self._traced = {lane.device for lane in kernels if lane.starts}
        # TensorFlow names a launch and its kernels alike. PyTorch's reader has told them apart.
        alike = timeline.format != "pytorch"
        self._launched = {self._ops[op][:2] for lane in kernels if alike for op in set(lane.ops)}
        self._homes = {self._ops[op][:3]: lane.device for lane in kernels for op in set(lane.ops)}

    def _end_of_step(self, start: float) -> float:
        if not self._starts:
            return math.inf
        return self._tally.steps[at - 1].end if (at := bisect_right(self._starts, start)) else -math.inf

    def _place(self, op: Op, lane: Lane, in_pipeline: bool) -> tuple[Op, str, bool]:
        """Where a span is added up, and whether its time is: of a launch only the memory counts."""
        if in_pipeline and op.kind is not Kind.IDLE:
            return op._replace(kind=Kind.STAGE), lane.device, op.kind is not Kind.WAIT
        plain = op._replace(kind=Kind.OP) if op.kind in (Kind.WRAPPER, Kind.IDLE) else op
        launches = op[:2] in self._launched or (lane.device in self._traced and op.kind is Kind.OP)
        if op.kind is Kind.IDLE or (launches and not lane.runs_kernels):
            return plain, lane.device if lane.device in self._traced else self._homes.get(plain[:3], lane.device), False
        return plain, lane.device, True

    def count(self, lane: Lane) -> None:
        places: dict[tuple[int, bool], tuple[Sum, bool]] = {}
        # For each open span, its innermost op: its sum, whether it is timed, its kind, whether it is input, its place.
        stack: dict[int | None, tuple[Sum, bool, Kind, bool, int]] = {
            None: (Sum(), False, Kind.IDLE, profiler.is_pipeline(lane), -1)
        }
        for at, parent in lane.nested():
            while next(reversed(stack)) != parent:
                stack.popitem()
            outer, outer_is_timed, outer_kind, in_pipeline, outer_at = stack[at] = stack[parent]
            op, start = self._ops[lane.ops[at]], lane.starts[at]
            if op.kind is Kind.SCOPE or (limit := self._end_of_step(start)) <= start:
                continue
            if op.kind is Kind.ALLOCATION:
                outer.size_bytes += lane.sizes[at]
                continue
            if (key := (lane.ops[at], in_pipeline)) not in places:
                counted, device, is_timed = self._place(op, lane, in_pipeline)
                places[key] = self._tally.ops[counted, device], is_timed
            (own, is_timed), length = places[key], lane.lengths[at]
            if outer_is_timed and outer_kind is Kind.WRAPPER:
                outer.micros, outer.calls = outer.micros - lane.lengths[outer_at], outer.calls - 1
                stack[parent] = outer, False, outer_kind, in_pipeline, outer_at
            elif outer_is_timed and outer_kind is not Kind.WAIT:
                outer.micros -= length
            stack[at] = own, is_timed, op.kind, in_pipeline or op.kind is Kind.WAIT, at
            own.size_bytes += lane.sizes[at]
            if is_timed:
                own.micros, own.calls = own.micros + length, own.calls + 1
            self.first, self.last = min(self.first, start), max(self.last, start + length)
            if is_timed and not in_pipeline and op.kind in _COUNTED:
                (self.waits if op.kind is Kind.WAIT else self.busy)[lane].add(start, min(limit, start + length))


def of(timeline: Timeline, step: int | None = None) -> Tally:
    if not any(lane.starts for lane in timeline.lanes.values()):
        raise Untraced("holds no trace")
    tally = Tally(*_steps(timeline, step))
    counter = _Counter(timeline, tally)
    for lane in timeline.lanes.values():
        counter.count(lane)
    tally.ops = {key: each for key, each in tally.ops.items() if each.calls > 0 or each.size_bytes}
    if not any(each.calls > 0 for each in tally.ops.values()):
        raise Untraced("holds no timed op")
    tally.micros = sum(step.end - step.start for step in tally.steps) or counter.last - counter.first
    by_device: dict[str, list[_Stretches]] = {device: [] for device in sorted(timeline.devices)}
    for lane, stretches in counter.busy.items():
        by_device.setdefault(lane.device, []).append(stretches)
    tally.busy_micros = {device: _union(several) for device, several in by_device.items()}
    # While a GPU still works on the last batch, the wait for the next costs nothing.
    kernels: Sequence[_Stretches] = [each for lane, each in counter.busy.items() if lane.runs_kernels]
    tally.waiting_micros = max(0, _union([*counter.waits.values(), *kernels]) - _union(kernels))
    return tally
