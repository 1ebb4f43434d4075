"""Decodes one record into the scalars that it holds."""

import math
import struct
from enum import Enum
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from tfwatchd.formats.tfevents import schema
from tfwatchd.formats.tfevents.records import Extent

Event = schema.build(
    Event={
        1: "wall_time double",
        2: "step int64",
        4: "graph_def bytes",
        5: "summary Summary",
        7: "session_log SessionLog",
        8: "tagged_run_metadata bytes",
    },
    SessionLog={2: "checkpoint_path bytes"},
    Summary={1: "value *Value"},
    Value={1: "tag bytes", 2: "simple_value float", 8: "tensor Tensor", 9: "metadata Metadata"},
    Metadata={1: "plugin_data PluginData", 4: "data_class int32"},
    PluginData={1: "plugin_name bytes"},
    Tensor={
        1: "dtype int32",
        2: "tensor_shape Shape",
        4: "tensor_content bytes",
        5: "float_val *float",
        6: "double_val *double",
        7: "int_val *int32",
        8: "string_val *bytes",
        10: "int64_val *int64",
        13: "half_val *int32",
    },
    Shape={2: "dim *bytes"},
)
_HALF = 19
_BFLOAT16 = 14
# By TensorFlow's DataType: the layout in `tensor_content`, and the field that is used instead of it.
_NUMBERS = {
    1: ("<f", "float_val"),
    2: ("<d", "double_val"),
    3: ("<i", "int_val"),
    9: ("<q", "int64_val"),
    _HALF: ("<H", "half_val"),
    _BFLOAT16: ("<H", "half_val"),
}
_DATA_CLASS_SCALAR = 1


class Holds(Enum):
    """By the number of the event's field."""

    OTHER = 0
    GRAPH = 4
    SUMMARY = 5
    CHECKPOINT = 7
    TRACE = 8


class Decoded(NamedTuple):
    wall_time: float
    step: int
    holds: Holds
    scalars: list[tuple[bytes, float]]
    content: bytes | Extent = b""  # a checkpoint's path, a graph or a trace, or where that lies if it is large


def are_times(*wall_times: float) -> bool:
    """Even if logged in nanoseconds by mistake. Sums of larger ones could overflow."""
    return math.hypot(*wall_times) < 1e30


def decode(data: bytes) -> Decoded | None:
    """None if the record is no event."""
    try:
        event = Event.FromString(data)
    except DecodeError:
        return None
    if not are_times(event.wall_time):
        return None
    if values := event.summary.value:
        scalars = [(value.tag, number) for value in values if (number := _scalar(value)) is not None]
        return Decoded(event.wall_time, event.step, Holds.SUMMARY, scalars)
    contents = {
        Holds.GRAPH: event.graph_def,
        Holds.TRACE: event.tagged_run_metadata,
        Holds.CHECKPOINT: event.session_log.checkpoint_path,
    }
    holds = next(filter(contents.get, contents), Holds.OTHER)
    return Decoded(event.wall_time, event.step, holds, [], contents.get(holds, b""))


def _scalar(value: Any) -> float | None:
    if value.HasField("simple_value"):
        return float(value.simple_value)
    tensor = value.tensor
    if tensor.dtype not in _NUMBERS or tensor.tensor_shape.dim:
        return None
    # Only a tag's first value need name its plugin, so a bare number counts.
    metadata = value.metadata
    if metadata.plugin_data.plugin_name not in (b"scalars", b"") and metadata.data_class != _DATA_CLASS_SCALAR:
        return None
    layout, field = _NUMBERS[tensor.dtype]
    if content := tensor.tensor_content:
        if len(content) != struct.calcsize(layout):
            return None
        (number,) = struct.unpack(layout, content)
    else:
        number = next(iter(getattr(tensor, field)), 0)  # TensorFlow reads an empty list as zeros
    if tensor.dtype == _HALF:
        (number,) = struct.unpack("<e", struct.pack("<H", number & 0xFFFF))
    elif tensor.dtype == _BFLOAT16:
        (number,) = struct.unpack("<f", struct.pack("<xxH", number & 0xFFFF))
    return float(number)
