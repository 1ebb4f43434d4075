"""Decodes one record into the scalars that it holds."""

import math
import struct
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from tfwatchd.tfevents.schema import Event

_HALF, _BFLOAT16 = 19, 14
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


class Decoded(NamedTuple):
    wall_time: float
    step: int
    scalars: list[tuple[bytes, float]]
    has_summary: bool
    graph_has_queue: bool
    checkpoint_path: bytes


def decode(data: bytes) -> Decoded | None:
    """None if the record is no event."""
    try:
        event = Event.FromString(data)
    except DecodeError:
        return None
    if not math.isfinite(event.wall_time):
        return None
    values = event.summary.value
    scalars = [(value.tag, number) for value in values if (number := _scalar(value)) is not None]
    if values:
        return Decoded(event.wall_time, event.step, scalars, True, False, b"")
    # An op's type is stored as plain text, so the graph need not be parsed.
    has_queue = b"QueueDequeue" in event.graph_def
    return Decoded(event.wall_time, event.step, [], False, has_queue, event.session_log.checkpoint_path)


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
