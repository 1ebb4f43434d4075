"""Adds a timeline up: each op's own time in the steps that count, and how long each device was busy."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from statistics import median
from typing import NamedTuple

from tfwatchd.offline.traces import profiler
from tfwatchd.offline.traces.stretches import Stretches, union
from tfwatchd.offline.traces.timeline import Kind, Lane, Op, Step, Timeline, Unreadable, Untraced

# A first step that takes this much longer than those after it is still warming up.
WARM_UP_FACTOR = 1.25
_MAX_WARM_UP_STEPS = 50
# A last step with less of the usual number of ops is no step.
STUB_RATIO = 0.1
HOW_TO_RECORD = "record one with tf.profiler, torch.profiler or tfwatchd.probe.SessionHook"


@dataclass(slots=True)
class Sum:
    micros: float = 0
    calls: int = 0
    size_bytes: float = 0


class Tally(NamedTuple):
    steps: list[Step]  # empty if the trace marks none
    warm_up_steps: int
    micros: float  # of all those steps
    waiting_micros: float
    ops: dict[Op, Sum]
    busy_micros: dict[str, float]
    outside_micros: float  # in which no op runs
    callers: dict[Op, Sum]  # only their part of that
    runtime_calls: dict[Op, Sum]  # only while no GPU works


def _without_stub(timeline: Timeline, steps: list[Step]) -> list[Step]:
    """PyTorch opens one more step after the last one, and closes it when the profiler stops."""
    if len(steps) < 2 or not timeline.steps_adjoin:
        return steps
    starts = [step.start for step in steps]
    last = steps[-1]
    host = Counter[int]()
    device = Counter[int]()
    reached = last.start
    for lane in timeline.lanes.values():
        for start, length, op in zip(lane.starts, lane.lengths, lane.ops, strict=True):
            if op.kind not in (Kind.OP, Kind.IDLE, Kind.COPY, Kind.WRAPPER) or start >= last.end:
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
    lengths = [step.end - step.start for step in steps]
    most = min(len(steps) // 2, _MAX_WARM_UP_STEPS)
    warm_up = 0
    while warm_up < most and lengths[warm_up] > WARM_UP_FACTOR * median(lengths[warm_up + 1 :]):
        warm_up += 1
    return steps[warm_up:], warm_up


class _Enclosing(NamedTuple):
    """The innermost op around a span."""

    total: Sum
    is_timed: bool
    kind: Kind
    in_pipeline: bool
    length: float


class _Counter:
    def __init__(self, timeline: Timeline, steps: list[Step]) -> None:
        self.ops: dict[Op, Sum] = defaultdict(Sum)
        self.busy: dict[Lane, Stretches] = defaultdict(Stretches)
        self.waits: dict[Lane, Stretches] = defaultdict(Stretches)
        self.in_ops: dict[Lane, Stretches] = defaultdict(Stretches)  # also in launches and runtime calls
        self.runtime_lanes: dict[Lane, None] = {}  # in order
        self.first = math.inf
        self.last = -math.inf
        self._starts = [step.start for step in steps]
        # For each span, the end of the last step that began before it.
        self._ends = [-math.inf, *(step.end for step in steps)] if steps else [math.inf]
        self._traced: set[str] = set()  # the devices whose kernels are in the trace
        self._homes: dict[tuple[str, str, Kind], str] = {}
        self._launched: set[tuple[str, str]] = set()
        for lane in timeline.lanes.values():
            if lane.runs_kernels:
                self._note_kernels(lane, timeline.format)

    def _note_kernels(self, lane: Lane, format: str) -> None:
        for op in set(lane.ops):
            self._traced.add(lane.device)
            self._homes[op[:3]] = lane.device
            # TensorFlow names a launch and its kernels alike. PyTorch's reader has told them apart.
            if format != "pytorch":
                self._launched.add(op[:2])

    def _place(self, op: Op, lane: Lane, in_pipeline: bool) -> tuple[Sum, bool]:
        """Where a span is added up, and whether its time is: of a launch only the memory counts."""
        if in_pipeline and op.kind is not Kind.IDLE:
            return self.ops[op._replace(kind=Kind.STAGE, device=lane.device)], op.kind is not Kind.WAIT
        launches = op[:2] in self._launched or (lane.device in self._traced and op.kind is Kind.OP)
        is_launch = op.kind is Kind.IDLE or (launches and not lane.runs_kernels)
        if op.kind in (Kind.WRAPPER, Kind.IDLE):
            op = op._replace(kind=Kind.OP)
        device = lane.device
        if is_launch and device not in self._traced:
            device = self._homes.get(op[:3], device)
        return self.ops[op._replace(device=device)], not is_launch

    def count(self, lane: Lane) -> None:
        place = cache(self._place)
        stack = [_Enclosing(Sum(), False, Kind.IDLE, profiler.is_pipeline(lane), 0)]
        for at, op, start, length, depth in lane.spans():
            del stack[depth + 1 :]
            outer = stack[-1]
            stack.append(outer)
            limit = self._ends[bisect_right(self._starts, start)]
            if op.kind is Kind.SCOPE or limit <= start:
                continue
            if op.kind is Kind.ALLOCATION:
                outer.total.size_bytes += lane.sizes[at]
                continue
            if outer.is_timed and outer.kind is Kind.WRAPPER:  # the op itself is in the trace, and counts instead
                outer.total.micros -= outer.length
                outer.total.calls -= 1
                stack[depth] = outer._replace(is_timed=False)
            elif outer.is_timed and outer.kind is not Kind.WAIT:
                outer.total.micros -= length
            end = min(limit, start + length)
            self.first = min(self.first, start)
            self.last = max(self.last, end)
            if op.kind is Kind.RUNTIME:
                stack[-1] = outer._replace(is_timed=False)
                self.in_ops[lane].add(start, end)
                self.busy[lane].cut(start, end)
                self.runtime_lanes[lane] = None
                continue
            own, is_timed = place(op, lane, outer.in_pipeline)
            stack[-1] = _Enclosing(own, is_timed, op.kind, outer.in_pipeline or op.kind is Kind.WAIT, length)
            own.size_bytes += lane.sizes[at]
            if is_timed:
                own.micros += length
                own.calls += 1
            if outer.in_pipeline or op.kind is Kind.STAGE:
                continue
            self.in_ops[lane].add(start, end)
            if is_timed and op.kind is Kind.WAIT:
                self.waits[lane].add(start, end)
            elif is_timed:
                self.busy[lane].add(start, end)


def _own_times(lanes: Iterable[Lane], kind: Kind, whole: Stretches, taken: Stretches) -> dict[Op, Sum]:
    """In the part of `whole` that is not `taken`."""
    found: dict[Op, Sum] = defaultdict(Sum)
    for lane in lanes:
        stack = [Sum()]
        for _, op, start, length, depth in lane.spans():
            del stack[depth + 1 :]
            own = Sum()
            if op.kind is kind:
                own = found[op]
                micros = round(whole.between(start, start + length) - taken.between(start, start + length), 3)
                own.micros += micros
                own.calls += micros > 0
                stack[-1].micros -= micros
            stack.append(own)
    return {op: total for op, total in found.items() if total.micros >= 1}


def _main_callers(timeline: Timeline) -> list[Lane]:
    """Of the thread that trains. Other threads spend their time in a wait."""
    ranked = sorted(timeline.callers, key=lambda key: (key[0].marks_steps, key[1] == "Python", len(key[0].ops)))
    return [timeline.callers[key] for key in ranked[-1:]]


def of(timeline: Timeline, step: int | None = None) -> Tally:
    if not timeline.span_count:
        raise Untraced(f"holds no trace; {HOW_TO_RECORD}")
    steps, warm_up_steps = _steps(timeline, step)
    counter = _Counter(timeline, steps)
    for lane in timeline.lanes.values():
        counter.count(lane)
    if not any(total.calls for total in counter.ops.values()):
        raise Untraced(f"holds no timed op; {HOW_TO_RECORD}")
    whole = union([[(step.start, step.end) for step in steps] or [(counter.first, counter.last)]])
    by_device: dict[str, list[Stretches]] = {device: [] for device in sorted(timeline.devices)}
    for lane, busy in counter.busy.items():
        by_device.setdefault(lane.device, []).append(busy)
    # While a GPU still works on the last batch, a wait for the next or in a runtime call costs nothing.
    kernels = union(busy for lane, busy in counter.busy.items() if lane.runs_kernels)
    in_ops = union(counter.in_ops.values())
    return Tally(
        steps,
        warm_up_steps,
        micros=whole.micros,
        waiting_micros=union([kernels, *counter.waits.values()]).micros - kernels.micros,
        ops=counter.ops,
        busy_micros={device: union(several).micros for device, several in by_device.items()},
        outside_micros=whole.micros - in_ops.micros,
        callers=_own_times(_main_callers(timeline), Kind.CALLER, whole, in_ops),
        runtime_calls=_own_times(counter.runtime_lanes, Kind.RUNTIME, whole, kernels),
    )
