"""Adds a timeline up: each op's own time in the steps that count, and how long each device was busy."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from tfwatchd.offline.traces import profiler
from tfwatchd.offline.traces.stretches import Stretches, union, without
from tfwatchd.offline.traces.timeline import Kind, Lane, Op, Step, Timeline, Unreadable, Untraced

# A first step that takes this much longer than those after it is still warming up.
WARM_UP_FACTOR = 1.25
_MAX_WARM_UP_STEPS = 50
# A last step with less of the usual number of ops is no step.
STUB_RATIO = 0.1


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
    outside_micros: float = 0  # in which no op runs
    callers: dict[tuple[Op, str], Sum] = field(default_factory=dict)  # only their part of that
    runtime_calls: dict[tuple[Op, str], Sum] = field(default_factory=dict)  # only while no GPU works


def _without_stub(timeline: Timeline, steps: list[Step]) -> list[Step]:
    """PyTorch opens one more step after the last one, and closes it when the profiler stops."""
    if len(steps) < 2 or not timeline.steps_adjoin:
        return steps
    starts = [step.start for step in steps]
    last = steps[-1]
    is_op = [op.kind in (Kind.OP, Kind.IDLE, Kind.COPY, Kind.WRAPPER) for op in timeline.ops]
    host = Counter[int]()
    device = Counter[int]()
    reached = last.start
    for lane in timeline.lanes.values():
        for start, length, op in zip(lane.starts, lane.lengths, lane.ops, strict=True):
            if not is_op[op] or start >= last.end:
                continue
            if lane.runs_kernels:
                device[bisect_right(starts, start)] += 1
                reached = max(reached, start + length)
            else:
                host[bisect_right(starts, start)] += 1
    *others, own = ((host or device)[number + 1] for number in range(len(steps)))
    if own >= STUB_RATIO * median(others):
        return steps
    # A GPU may still run the kernels of the step before.
    return [*steps[:-2], steps[-2]._replace(end=min(reached, last.end))]


def _steps(timeline: Timeline, chosen: int | None) -> tuple[list[Step], int]:
    steps: list[Step] = []
    for step in sorted(timeline.steps, key=lambda step: (step.start, -step.end)):
        if steps and step.start < steps[-1].end:  # another thread's or another rank's mark
            steps[-1] = steps[-1]._replace(end=max(step.end, steps[-1].end))
            continue
        if steps and timeline.steps_adjoin:  # a loop may fetch its batch outside the mark
            steps[-1] = steps[-1]._replace(end=step.start)
        steps.append(step)
    steps = _without_stub(timeline, steps)
    if chosen is not None:
        if not (found := [step for step in steps if step.number == chosen]):
            has = f"its steps go from {steps[0].number} to {steps[-1].number}" if steps else "it marks no steps"
            raise Unreadable(f"has no step {chosen}: {has}")
        return found, 0
    warm_up = _count_warm_up([step.end - step.start for step in steps])
    return steps[warm_up:], warm_up


def _count_warm_up(lengths: list[float]) -> int:
    most = min(len(lengths) // 2, _MAX_WARM_UP_STEPS)
    count = 0
    while count < most and lengths[count] > WARM_UP_FACTOR * median(lengths[count + 1 :]):
        count += 1
    return count


class _Enclosing(NamedTuple):
    """The innermost op around a span."""

    total: Sum
    is_timed: bool
    kind: Kind
    in_pipeline: bool
    length: float


class _Counter:
    def __init__(self, timeline: Timeline, tally: Tally) -> None:
        self.busy: dict[Lane, Stretches] = defaultdict(Stretches)
        self.waits: dict[Lane, Stretches] = defaultdict(Stretches)
        self.launches: dict[Lane, Stretches] = defaultdict(Stretches)
        self.runtime: dict[Lane, Stretches] = defaultdict(Stretches)
        self.first = math.inf
        self.last = -math.inf
        self._ops = timeline.ops
        self._tally = tally
        self._starts = [step.start for step in tally.steps]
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
        is_launch = op.kind is Kind.IDLE or (launches and not lane.runs_kernels)
        if is_launch and lane.device not in self._traced:
            return plain, self._homes.get(plain[:3], lane.device), False
        return plain, lane.device, not is_launch

    def count(self, lane: Lane) -> None:
        places: dict[tuple[int, bool], tuple[Sum, bool]] = {}
        stack: dict[int | None, _Enclosing] = {None: _Enclosing(Sum(), False, Kind.IDLE, profiler.is_pipeline(lane), 0)}
        for at, parent in lane.nested():
            while next(reversed(stack)) != parent:
                stack.popitem()
            outer = stack[at] = stack[parent]
            op = self._ops[lane.ops[at]]
            start = lane.starts[at]
            length = lane.lengths[at]
            if op.kind is Kind.SCOPE or (limit := self._end_of_step(start)) <= start:
                continue
            if op.kind is Kind.ALLOCATION:
                outer.total.size_bytes += lane.sizes[at]
                continue
            if outer.is_timed and outer.kind is Kind.WRAPPER:  # the op itself is in the trace, and counts instead
                outer.total.micros -= outer.length
                outer.total.calls -= 1
                stack[parent] = outer._replace(is_timed=False)
            elif outer.is_timed and outer.kind is not Kind.WAIT:
                outer.total.micros -= length
            end = min(limit, start + length)
            if op.kind is Kind.RUNTIME:
                stack[at] = outer._replace(is_timed=False)
                self.runtime[lane].add(start, end)
                continue
            if (key := (lane.ops[at], outer.in_pipeline)) not in places:
                counted, device, is_timed = self._place(op, lane, outer.in_pipeline)
                places[key] = self._tally.ops[counted, device], is_timed
            own, is_timed = places[key]
            stack[at] = _Enclosing(own, is_timed, op.kind, outer.in_pipeline or op.kind is Kind.WAIT, length)
            own.size_bytes += lane.sizes[at]
            if is_timed:
                own.micros += length
                own.calls += 1
            self.first = min(self.first, start)
            self.last = max(self.last, start + length)
            if outer.in_pipeline or op.kind is Kind.STAGE:
                continue
            if not is_timed:
                self.launches[lane].add(start, end)
            elif op.kind is Kind.WAIT:
                self.waits[lane].add(start, end)
            else:
                self.busy[lane].add(start, end)


def _own_times(timeline: Timeline, lanes: Iterable[Lane], kind: Kind, within: Stretches) -> dict[tuple[Op, str], Sum]:
    found: dict[tuple[Op, str], Sum] = defaultdict(Sum)
    for lane in lanes:
        for at, parent in lane.nested():
            op = timeline.ops[lane.ops[at]]
            start = lane.starts[at]
            if op.kind is kind and (micros := within.between(start, start + lane.lengths[at])):
                own = found[op, lane.device]
                own.micros += micros
                own.calls += 1
                if parent is not None and (outer := timeline.ops[lane.ops[parent]]).kind is kind:
                    found[outer, lane.device].micros -= micros
    return {key: total for key, total in found.items() if total.micros >= 1}


def _main_callers(timeline: Timeline) -> list[Lane]:
    """Of the thread that trains. Other threads spend their time in a wait."""
    ranked = sorted(timeline.callers, key=lambda key: (key[0].marks_steps, key[1] == "Python", len(key[0].starts)))
    return [timeline.callers[key] for key in ranked[-1:]]


def of(timeline: Timeline, step: int | None = None) -> Tally:
    if not any(lane.starts for lane in timeline.lanes.values()):
        raise Untraced("holds no trace")
    tally = Tally(*_steps(timeline, step))
    counter = _Counter(timeline, tally)
    for lane in timeline.lanes.values():
        counter.count(lane)
    tally.ops = {key: total for key, total in tally.ops.items() if total.calls > 0 or total.size_bytes}
    if not any(total.calls > 0 for total in tally.ops.values()):
        raise Untraced("holds no timed op")
    whole = [(step.start, step.end) for step in tally.steps] or [(counter.first, counter.last)]
    tally.micros = sum(end - start for start, end in whole)
    by_device: dict[str, list[Stretches]] = {device: [] for device in sorted(timeline.devices)}
    for lane, busy in counter.busy.items():
        own = without(busy, counter.runtime[lane]) if lane in counter.runtime else busy
        by_device.setdefault(lane.device, []).append(own)
    tally.busy_micros = {device: union(several).micros for device, several in by_device.items()}
    # While a GPU still works on the last batch, a wait for the next or in a runtime call costs nothing.
    kernels = union(busy for lane, busy in counter.busy.items() if lane.runs_kernels)
    tally.waiting_micros = without(union(counter.waits.values()), kernels).micros
    tally.runtime_calls = _own_times(timeline, counter.runtime, Kind.RUNTIME, without(whole, kernels))
    kinds = counter.busy, counter.waits, counter.launches, counter.runtime
    outside = without(whole, union(stretches for kind in kinds for stretches in kind.values()))
    tally.outside_micros = outside.micros
    tally.callers = _own_times(timeline, _main_callers(timeline), Kind.CALLER, outside)
    return tally
