"""Steps as TensorFlow's executor traces them: RunMetadata, in a log or not, and the timeline.json made of it."""

import math
import re
from collections.abc import Callable
from typing import Any

from google.protobuf.message import DecodeError

from tfwatchd.formats.tfevents import steps
from tfwatchd.formats.tfevents.events import Event
from tfwatchd.formats.tfevents.records import RecordReader
from tfwatchd.formats.tfevents.steps import Place
from tfwatchd.offline.traces.timeline import Kind, Lane, Op, Timeline

MAX_RECORD_BYTES = 256 << 20
_WAITS = re.compile(r"QueueDequeue\w*|IteratorGetNext\w*|MultiDeviceIteratorGetNextFromShard|\w*Unstage\w*")
_COPIES = re.compile(r"(?i)memcpy ?(HtoD|DtoH|H2D|D2H)")


def _kind_of(type: str) -> Kind:
    if type in steps.IDLE_TYPES:
        return Kind.IDLE
    if _WAITS.fullmatch(type):
        return Kind.WAIT
    return Kind.COPY if _COPIES.match(type) else Kind.OP


def op_of(name: str, type: str) -> Op:
    scope = "" if name.startswith(("_arg_", "_retval_", "_recv_")) else name.rpartition("/")[0]
    return Op(name, type, _kind_of(type), scope)


def settle(timeline: Timeline, lane: Lane, place: Place) -> None:
    timeline.devices.add(place.device)
    lane.name = place.lane
    lane.move_to(place.device, runs_kernels=place.lane != "ops")


def add(timeline: Timeline, run_metadata: bytes, step: int) -> None:
    """Raises DecodeError."""
    start = math.inf
    end = -math.inf
    for node in steps.nodes(run_metadata):
        lane = timeline.lane(*node.place)
        settle(timeline, lane, node.place)
        timeline.add(lane, op_of(node.name, node.type), node.start_micros, node.micros, node.size_bytes)
        start = min(start, node.start_micros)
        end = max(end, node.start_micros + node.micros)
    timeline.add_step(start, end, step)


def _add_event(timeline: Timeline, event: Any) -> None:
    tagged = steps.Tagged.FromString(event.tagged_run_metadata)
    # `add_run_metadata` is mostly given the step only in its tag.
    step = event.step or int([b"0", *re.findall(rb"[0-9]{1,18}", tagged.tag)][-1])
    add(timeline, tagged.run_metadata, step)
    for value in event.summary.value:
        if value.metadata.plugin_data.plugin_name == b"graph_run_metadata":  # as Keras did in TensorFlow 2.0
            add(timeline, b"".join(value.tensor.string_val), step)


def add_logged(timeline: Timeline, fd: int, size: int, advance: Callable[[int], None]) -> bool:
    """False if the log is damaged or cut off."""
    reader = RecordReader(MAX_RECORD_BYTES)
    done = 0
    whole = True
    for records in reader.read(fd, size, size * 2 + MAX_RECORD_BYTES):
        for data in records:
            # Every trace names a device, and few other records do.
            if b"/job:" in data or b"/device:" in data:
                try:
                    _add_event(timeline, Event.FromString(data))
                except DecodeError:
                    whole = False
        advance(reader.offset - done)
        done = reader.offset
    return whole and not (reader.damaged or reader.oversized or reader.offset < size)


def find_steps(timeline: Timeline) -> None:
    """In timelines that were merged. A step begins with a _SOURCE on each device, while nothing else runs."""
    start = math.inf
    end = -math.inf
    begun = set[str]()
    spans = [
        (span.start, span.length, span.op.name, lane.device)
        for lane in timeline.lanes.values()
        for span in lane.spans()
    ]
    for at, length, name, device in sorted(spans):
        if name == "_SOURCE":
            if device in begun and at > end:
                timeline.add_step(start, end, len(timeline.steps))
                start = at
                begun = set()
            begun.add(device)
        start = min(start, at)
        end = max(end, at + length)
    timeline.add_step(start, end, len(timeline.steps))
