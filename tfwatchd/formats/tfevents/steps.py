"""The ops of one traced step, from TensorFlow's RunMetadata."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tfwatchd.core.frame import SlowestOp
from tfwatchd.core.text import clean
from tfwatchd.formats.tfevents import schema

Tagged = schema.build(Tagged={1: "tag bytes", 2: "run_metadata bytes"})
_Node = schema.build(
    Node={
        1: "name bytes",
        2: "start_micros int64",
        5: "micros int64",
        6: "memory *Memory",
        7: "outputs *Output",
        8: "label bytes",
    },
    Memory={2: "total_bytes int64"},
    Output={3: "tensor Tensor"},
    Tensor={4: "allocation Allocation"},
    Allocation={1: "requested_bytes int64"},
)
_TYPE = re.compile(r" = (\w+)\(")
_PROCESSOR = re.compile(r"(cpu|gpu|tpu):(\d+)", re.IGNORECASE)
_TASK = re.compile(r"/job:(?!localhost)([^/]+)/(?:replica:\d+/)?task:(\d+)")
# These stand for no work, wait for another device, or call a function whose own ops are in the trace too.
IDLE_TYPES = frozenset(
    {"NoOp", "_Send", "_Recv", "_HostSend", "_HostRecv", "PartitionedCall", "StatefulPartitionedCall", "RemoteCall"}
)


class Place(NamedTuple):
    device: str
    lane: str  # "ops" as the executor ran or launched them; "kernels" or "copies" as the GPU did


class Node(NamedTuple):
    place: Place
    name: str
    type: str
    start_micros: float
    micros: float
    size_bytes: float


def place_of(device: str) -> Place | None:
    """None for a list that repeats another: each kernel is under its own stream too, and each launch on the host."""
    if (
        ("stream" in device and not device.endswith("stream:all"))
        or device.startswith("/host:")
        or "context#" in device
    ):
        return None
    processor = _PROCESSOR.search(device)
    task = _TASK.match(device)
    name = f"{processor[1].upper()}:{processor[2]}" if processor else device
    if device.endswith("stream:all"):
        lane = "kernels"
    elif device.endswith("/memcpy"):
        lane = "copies"
    else:
        lane = "ops"
    return Place(f"{task[1]}:{task[2]}/{name}" if task else name, lane)


def nodes(run_metadata: bytes) -> Iterator[Node]:
    """Raises DecodeError."""
    for step_stats in schema.fields(run_metadata, (0, len(run_metadata)), 1):
        for device in schema.fields(run_metadata, step_stats, 1):
            at, to = next(schema.fields(run_metadata, device, 1), (0, 0))
            if place := place_of(schema.text(run_metadata[at:to])):
                yield from (_node(place, run_metadata[at:to]) for at, to in schema.fields(run_metadata, device, 2))


def _node(place: Place, data: bytes) -> Node:
    node = _Node.FromString(data)
    name = schema.text(node.name)
    label = schema.text(node.label)
    if place.lane != "ops":
        name, _, kind = name.partition("#")[0].partition("@@")[0].partition(":")
        kind = kind.partition(":")[0] or "unknown"
    elif match := _TYPE.search(label):
        kind = match[1]
    else:
        kind = "RecvTensor" if name == "RecvTensor" else "unknown"
    if kind == "unknown" and name.startswith("__inference_"):
        kind = "PartitionedCall"
    size = sum(memory.total_bytes for memory in node.memory)
    if kind in ("_Arg", "_Recv"):  # a fed value was allocated before the step
        size = sum(output.tensor.allocation.requested_bytes for output in node.outputs)
    return Node(place, name, kind, node.start_micros, max(0, node.micros), max(0, size))


def slowest(step: int, found: Iterable[Node]) -> SlowestOp | None:
    micros: dict[str, Counter[tuple[str, str]]] = {"ops": Counter(), "kernels": Counter(), "copies": Counter()}
    start = float("inf")
    end = 0.0
    for node in found:
        start = min(start, node.start_micros)
        end = max(end, node.start_micros + node.micros)
        if node.type not in IDLE_TYPES:
            micros[node.place.lane][node.name, node.type] += int(node.micros)
    # An op's kernels take the place of its launch.
    for (name, kind), most in Counter({**micros["ops"], **micros["kernels"]}).most_common(1):
        return SlowestOp(clean(name, 200), clean(kind, 64), most / 1e6, (end - start) / 1e6, step) if most else None
    return None
