"""The input queues of a logged TF1 graph: their sizes, and which feeds which."""

import math
import re
from collections import defaultdict
from typing import Any

from tfwatchd.core.frame import QueueFacts
from tfwatchd.core.text import clean
from tfwatchd.formats.tfevents import schema

MAX_QUEUES = 32
MAX_NAME_LENGTH = 200
_Node = schema.build(
    Node={1: "name bytes", 2: "op bytes", 3: "inputs *bytes", 5: "attributes *Attribute"},
    Attribute={1: "key bytes", 2: "value Value"},
    Value={1: "list List", 3: "number int64"},
    List={6: "types *int32", 7: "shapes *Shape"},
    Shape={2: "dims *Dimension", 3: "unknown_rank bool"},
    Dimension={1: "size int64"},
)
_NO_VALUE = _Node().attributes.add().value
_QUEUE = re.compile(rb"(FIFO|PaddingFIFO|RandomShuffle|Priority)Queue(V2)?")
# By TensorFlow's DataType. A string's size is not in the graph.
_ITEM_BYTES = {1: 4, 2: 8, 3: 4, 4: 1, 5: 2, 6: 1, 8: 8, 9: 8, 10: 1, 14: 2, 17: 2, 18: 16, 19: 2, 22: 4, 23: 8}


def queues(graph: bytes) -> tuple[QueueFacts, ...]:
    """Raises DecodeError. Nodes are parsed one at a time, since constants can be most of a graph."""
    if b"QueueDequeue" not in graph and b"ReaderRead" not in graph:  # a reader takes file names from a queue
        return ()
    inputs: dict[bytes, list[bytes]] = {}
    found: dict[bytes, Any] = {}
    enqueues = []
    dequeues = set()
    for start, end in schema.fields(graph, (0, len(graph)), 1):
        node = _Node.FromString(graph[start:end])
        inputs[node.name] = [source.lstrip(b"^").partition(b":")[0] for source in node.inputs]
        if _QUEUE.fullmatch(node.op) and len(found) < MAX_QUEUES:
            found[node.name] = {attribute.key: attribute.value for attribute in node.attributes}
        elif node.op.startswith(b"QueueEnqueue"):
            enqueues.append(node.name)
        elif node.op.startswith(b"QueueDequeue"):
            dequeues.add(node.name)

    def upstream(names: list[bytes], ends: Any) -> set[bytes]:
        seen = set(names)
        waiting = list(set(names))
        for name in waiting:
            if name not in ends:
                fresh = set(inputs.get(name, ())) - seen
                seen |= fresh
                waiting += fresh
        return seen.intersection(ends)

    # A handle can pass through Identity or Switch on its way from its queue.
    def queues_of(ops: Any) -> set[bytes]:
        return upstream([inputs[op][0] for op in ops if inputs[op]], found)

    writers: dict[bytes, list[bytes]] = defaultdict(list)
    for name in enqueues[: 16 * MAX_QUEUES]:
        for queue in queues_of([name]):
            writers[queue] += inputs[name][1:]
    return tuple(_facts(name, found[name], queues_of(upstream(writers[name], dequeues)) - {name}) for name in found)


def _name(name: bytes) -> str:
    return clean(schema.text(name), MAX_NAME_LENGTH)


def _facts(name: bytes, attributes: dict[bytes, Any], feeders: set[bytes]) -> QueueFacts:
    def value(key: bytes) -> Any:
        return attributes.get(key, _NO_VALUE)

    types = value(b"component_types").list.types
    shapes = value(b"shapes").list.shapes
    sizes = [
        math.prod((max(0.0, dim.size) for dim in shape.dims), start=1.0) * _ITEM_BYTES.get(kind, 0)
        for kind, shape in zip(types, shapes, strict=False)
        if not shape.unknown_rank
    ]
    known = len(sizes) == len(types) > 0 and all(0 < size < 1e15 for size in sizes)
    return QueueFacts(
        _name(name),
        max(0, value(b"capacity").number),
        max(0, value(b"min_after_dequeue").number),
        round(sum(sizes)) if known else None,
        tuple(sorted(map(_name, feeders))),
    )
