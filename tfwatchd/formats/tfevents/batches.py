"""Decodes many records at once, into columns.

Protobuf merges messages that follow each other. So with every field declared as repeated, one parse of many records
gives their times, steps, tags and values as lists. Records that do not line up that way are decoded one by one.
"""

import os
import re
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from typing import Any

from google.protobuf.message import DecodeError

from tfwatchd.core.frame import Checkpoint
from tfwatchd.core.text import clean
from tfwatchd.formats.format import Batch, Column, max_steps_in
from tfwatchd.formats.tfevents import schema
from tfwatchd.formats.tfevents.events import Decoded, Holds, are_times, decode
from tfwatchd.formats.tfevents.records import Extent, RecordReader

# No writer's lone scalar is longer. Nor is one of many in a record, with all its description.
SCALAR_RECORD_BYTES = 256
SCALAR_VALUE_BYTES = 4096
PIECE_RECORDS = 256
MIN_MERGED_RECORDS = 8
MAX_SKIMMED_VALUES = 1024

_Merged = schema.build(
    Event={1: "wall_times *double", 2: "steps *int64", 5: "summary Summary"},
    Summary={1: "value Value"},
    Value={1: "tags *bytes", 2: "simple_values *float", 8: "tensor Tensor", 9: "metadata Metadata"},
    Tensor={1: "dtypes *int32", 2: "shapes *bytes", 4: "contents *bytes"},
    Metadata={1: "plugin_data PluginData"},
    PluginData={1: "plugin_names *bytes"},
)
# An event with one empty tag. Put after each record, it shows where that record's tags end.
_SEPARATOR = b"\x2a\x04\x0a\x02\x0a\x00"
_ARGUMENTS = b"args/text_summary"  # the tag of those of Hugging Face's Trainer
_VARINT = rb"([\x80-\xff]{0,9}[\x00-\x7f])"
_HEAD = re.compile(rb"\x09(.{8})(?:\x10%s)?([\x22\x2a\x42\x4a])%s" % (_VARINT, _VARINT), re.DOTALL)
_HOLDS = {b"\x22": Holds.GRAPH, b"\x2a": Holds.SUMMARY, b"\x42": Holds.TRACE, b"\x4a": Holds.OTHER}


Note = Callable[[Decoded], None]


def read(reader: RecordReader, fd: int, size: int, budget_bytes: int, note: Note = lambda _: None) -> Iterator[Batch]:
    """`note` is given each graph and trace."""
    rows = _Rows(note)

    def skim(record: Extent, head: bytes) -> bool:
        if event := _skim(fd, record, head):
            rows.add_event(event, record.length)
        return event is not None

    for records in reader.read(fd, size, budget_bytes, skim):
        rows.add(records)
        yield rows.finish()
        rows = _Rows(note)


def _skim(fd: int, record: Extent, head: bytes) -> Decoded | None:
    """A large event by its framing alone. None if it may hold a scalar."""
    if not (match := _HEAD.match(head)):
        return None
    stamp, step, field, length = match.groups(b"\0")
    (wall_time,) = struct.unpack("<d", stamp)
    holds = _HOLDS[field]
    start = match.end()
    content = Extent(record.offset + start, _integer(length))
    if not (are_times(wall_time) and 0 <= content.length <= record.length - start):
        return None
    if holds is Holds.SUMMARY and not _are_all_large(fd, content, head[start:]):
        return None
    return Decoded(wall_time, _integer(step), holds, [], content)


def _integer(varint: bytes) -> int:
    return (schema.varint(varint, 0)[0] + (1 << 63)) % (1 << 64) - (1 << 63)


def _are_all_large(fd: int, values: Extent, head: bytes) -> bool:
    at = values.offset
    stop = values.offset + values.length
    for _ in range(MAX_SKIMMED_VALUES):
        try:
            length, header_bytes = schema.varint(head, 1)
        except DecodeError:
            return False
        if head[0] != 0x0A or length < SCALAR_VALUE_BYTES:
            return False
        if (at := at + header_bytes + length) >= stop:
            return at == stop
        head = os.pread(fd, 11, at)
    return False


def _merge(records: list[bytes]) -> Any:
    """None unless each record has a time, a step and one tag."""
    try:
        merged = _Merged.FromString(_SEPARATOR.join([*records, b""]))
    except DecodeError:
        return None
    count = len(records)
    tags = merged.summary.value.tags[:]
    if not len(tags) / 2 == len(merged.wall_times) == len(merged.steps) == count or any(tags[1::2]):
        return None
    wall_times = merged.wall_times[:]
    return (wall_times, merged.steps[:], tags[::2], merged.summary.value) if are_times(*wall_times) else None


def _numbers(value: Any, count: int) -> Sequence[float] | None:
    """If all are written as TF1 and PyTorch do, or all as TF2 does."""
    tensor = value.tensor
    if len(value.simple_values) == count:
        return None if tensor.dtypes else value.simple_values[:]
    contents = tensor.contents[:]
    plugins = set(value.metadata.plugin_data.plugin_names)
    if len(contents) != count or tensor.dtypes[:] != [1] * count or any(tensor.shapes) or plugins - {b"scalars"}:
        return None
    return struct.unpack(f"<{count}f", b"".join(contents)) if set(map(len, contents)) == {4} else None


def _pickers(tags: list[bytes]) -> dict[bytes, Any]:
    """For each tag, what picks its own rows from a column."""
    count = len(set(tags))
    if tags[count:] == tags[:-count]:  # they take turns, as in most logs
        return {tag: itemgetter(slice(at, None, count)) for at, tag in enumerate(tags[:count])}
    positions = defaultdict(list)
    for position, tag in enumerate(tags):
        positions[tag].append(position)
    return {tag: itemgetter(*own if own[1:] else [slice(own[0], own[0] + 1)]) for tag, own in positions.items()}


class _Rows:
    def __init__(self, note: Note) -> None:
        self.batch = Batch()
        self._note = note
        self._wall_times: list[float] = []
        self._steps: list[int] = []
        self._tags: list[bytes] = []
        self._values: list[float] = []

    def add(self, records: list[bytes]) -> None:
        if max(map(len, records), default=0) > SCALAR_RECORD_BYTES:
            long = [record for record in records if len(record) > SCALAR_RECORD_BYTES]
            self.batch.total_steps = max_steps_in(b"".join(record for record in long if _ARGUMENTS in record[:64]))
            if self._add_others(long):
                records = [record for record in records if len(record) <= SCALAR_RECORD_BYTES]
        if len(records) > PIECE_RECORDS and self._add_scalars(records):
            return
        for start in range(0, len(records), PIECE_RECORDS):
            piece = records[start : start + PIECE_RECORDS]
            if len(piece) < MIN_MERGED_RECORDS or not self._add_scalars(piece):
                for data in piece:
                    self.add_event(decode(data), len(data))

    def add_event(self, event: Decoded | None, size_bytes: int) -> None:
        batch = self.batch
        if event is None:
            batch.damaged += 1
            return
        self._count(1, event.wall_time)
        for tag, value in event.scalars:
            self._wall_times.append(event.wall_time)
            self._steps.append(event.step)
            self._tags.append(tag)
            self._values.append(value)
        if event.holds is Holds.SUMMARY and not event.scalars:
            batch.others.append((event.wall_time, event.step, size_bytes))
        elif event.holds is Holds.CHECKPOINT:
            assert isinstance(event.content, bytes)  # it is never skimmed
            batch.checkpoints.append((event.step, Checkpoint(event.wall_time, clean(schema.text(event.content)), 0)))
        elif event.holds in (Holds.GRAPH, Holds.TRACE):
            self._note(event)

    def finish(self) -> Batch:
        columns = self._wall_times, self._steps, self._values
        for tag, pick in _pickers(self._tags).items():
            self.batch.scalars[schema.text(tag)] = Column(*map(pick, columns))
        self.batch.others.sort()
        return self.batch

    def _count(self, events: int, wall_time: float) -> None:
        self.batch.events += events
        self.batch.last_wall_time = max(wall_time, self.batch.last_wall_time or wall_time)

    def _add_scalars(self, records: list[bytes]) -> bool:
        if not (merged := _merge(records)) or (values := _numbers(merged[3], len(records))) is None:
            return False
        self._wall_times += merged[0]
        self._steps += merged[1]
        self._tags += merged[2]
        self._values += values
        self._count(len(records), merged[0][-1])
        return True

    def _add_others(self, records: list[bytes]) -> bool:
        if not (merged := _merge(records)):
            return False
        wall_times, steps, _, value = merged
        shapes = value.tensor.shapes[:]
        if value.simple_values or len(shapes) != len(value.tensor.dtypes) or not all(shapes):
            return False
        self.batch.others += zip(wall_times, steps, map(len, records), strict=True)
        self._count(len(records), wall_times[-1])
        return True
