"""What the events of PyTorch's profiler mean."""

import re
from array import array
from collections import defaultdict
from collections.abc import Mapping, MutableSequence, Sequence
from typing import Any

from tfwatchd.offline.traces.executor import op_of
from tfwatchd.offline.traces.profiler import kernel, layout_kernel
from tfwatchd.offline.traces.timeline import Kind, Lane, Op, Timeline

# Releases before 1.12 have the names in capitals.
_ON_HOST = frozenset({"cpu_op", "user_annotation", "python_function", "Operator"})
_ON_DEVICE = frozenset({"kernel", "gpu_memcpy", "gpu_memset", "Kernel", "Memcpy", "Memset"})
_RUNTIME = frozenset({"cuda_runtime", "cuda_driver", "Runtime"})
_STEP = re.compile(r"ProfilerStep#(\d{1,18})")
_MAX_SCOPE_DEPTH = 6


def is_its_event(category: object, name: str) -> bool:
    if category in _RUNTIME:  # other programs' traces have a "Runtime" too
        return name.startswith(("cu", "hip"))
    return category in _ON_HOST or category in _ON_DEVICE or name == "[memory]"


def _host_op(category: str, name: str) -> Op | None:
    if category in _RUNTIME:
        return Op(name, "runtime", Kind.RUNTIME)
    if name.startswith("enumerate(DataLoader)"):
        return Op(name, "DataLoader", Kind.WAIT)
    if category == "python_function":
        return Op(name.removeprefix("nn.Module: "), "", Kind.SCOPE) if name.startswith("nn.Module: ") else None
    if name.startswith("autograd::engine::evaluate_function"):
        return Op("backward", "", Kind.SCOPE)
    is_scope = category == "user_annotation" or name.startswith("Optimizer.")
    return Op(name.partition("#")[0], "", Kind.SCOPE) if is_scope else Op(name, name)


class Reader:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        # A number for each span. An op and its kernels share one.
        self._links: dict[Lane, MutableSequence[int]] = defaultdict(lambda: array("q"))

    def add(
        self, lane: Lane, category: str, name: str, arguments: Mapping[str, Any], start: float, length: float
    ) -> None:
        timeline = self._timeline
        size = 0
        op: Op | None
        if name == "[memory]":
            op = Op(name, "", Kind.ALLOCATION)
            size = arguments.get("Bytes", 0)
        elif category in _ON_DEVICE:
            lane.move_to(f"GPU:{arguments.get('device', 0)}")
            op = op_of(name, name) if name.startswith("Memcpy") else layout_kernel(name) or kernel(name)
            size = arguments.get("bytes", 0) if op.kind is Kind.COPY else 0
        elif step := _STEP.fullmatch(name):
            timeline.steps_adjoin = lane.marks_steps = True
            timeline.add_step(start, start + length, int(step[1]))
            return
        elif (op := _host_op(category, name)) is None:
            if not name.startswith("<built-in"):  # its caller has a file and a line
                timeline.add_caller(lane, name, "Python", start, length)
            return
        elif op.kind is Kind.SCOPE and category == "user_annotation":
            timeline.add_caller(lane, op.name, "annotation", start, length)
        links = self._links[lane]
        # An event that is skipped leaves its number behind, for the next one to replace.
        links[len(lane.ops) :] = array("q", [arguments.get("External id") or arguments.get("external id") or 0])
        timeline.add(lane, op, start, length, size)

    def finish(self) -> None:
        """Gives each op the scope that it ran in, and each kernel the op that launched it."""
        streams = {}
        launchers: dict[int, tuple[Lane, int] | None] = {}
        for lane, links in self._links.items():
            if lane.runs_kernels:
                streams[lane] = links
            elif any(op.kind is Kind.OP for op in lane.ops):
                self._walk(lane, links, launchers)
        launchers.pop(0, None)  # of the spans that have no number
        shared = self._timeline.shared
        for stream, links in streams.items():
            for at, link in enumerate(links[: len(stream.ops)]):
                if launcher := launchers.get(link):
                    thread, place = launcher
                    op = thread.ops[place] = shared(thread.ops[place]._replace(kind=Kind.IDLE))
                    if stream.ops[at].type == "kernel":
                        stream.ops[at] = shared(op._replace(kind=Kind.OP))

    def _walk(self, lane: Lane, links: Sequence[int], launchers: dict[int, tuple[Lane, int] | None]) -> None:
        stack: list[tuple[str, tuple[Lane, int] | None]] = [("", None)]  # the scope and the op that a span lies in
        for at, op, _, _, depth in lane.spans():
            del stack[depth + 1 :]
            scope, around = stack[-1]
            if op.kind is Kind.SCOPE and scope.count("/") < _MAX_SCOPE_DEPTH:
                scope = f"{scope}/{op.name}".removeprefix("/")
            elif op.kind is Kind.OP:
                lane.ops[at] = self._timeline.shared(op._replace(scope=scope))
                around = lane, at
                launchers.setdefault(links[at], around)
            elif op.kind is Kind.RUNTIME:
                # In some releases a kernel shares its number with its runtime call alone, and an op has it by chance.
                launchers[links[at]] = around
            stack.append((scope, around))
