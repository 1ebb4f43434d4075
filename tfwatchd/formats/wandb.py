"""The run file of Weights & Biases as a progress format. Only history and exit are parsed: the rest can hold secrets.

The file is blocks of 32 KiB. A record is one or more chunks, and no chunk crosses a block.
"""

import os
import re
import struct
import zlib
from collections.abc import Iterator
from typing import Any

from google.protobuf.message import DecodeError

from tfwatchd.formats.format import MAX_STEP, NO_STEP, Batch, Options, Reader
from tfwatchd.formats.lines import TextReader
from tfwatchd.formats.rows import Axes, number, wall_time_of
from tfwatchd.formats.tfevents import schema

NAME = "wandb"
BLOCK_BYTES = 32 << 10
MAX_RECORD_BYTES = 1 << 20
MAGIC = b":W&B\xe1\xbe\0"
WHOLE = 1
FIRST = 2
MIDDLE = 3
LAST = 4
_CHUNK = struct.Struct("<IHB")  # checksum, length, type
_MAX_NUMBER_BYTES = 40
# "_step" counts the calls of log(), unless the caller gave a step.
_STEPS = ("train/global_step", "trainer/global_step", "_step")
_Record = schema.build(
    Record={2: "history History", 18: "exit Exit"},
    History={1: "items *Item"},
    Item={1: "key bytes", 2: "nested_key *bytes", 16: "json bytes"},
    Exit={1: "code int32"},
)


def matches(name: str) -> bool:
    return bool(re.fullmatch(r"run-.+\.wandb", name))


def run_of(path: str, root: str) -> tuple[str, str]:
    return os.path.dirname(path), ""


class RunReader(TextReader):
    attach_bytes = 3 * BLOCK_BYTES
    budget_bytes = 4 * BLOCK_BYTES
    max_lag_bytes = budget_bytes

    def __init__(self, options: Options) -> None:
        self._counts = options.counts
        self._axes = Axes()
        self._pending = b""  # a half-written chunk
        self._record: bytearray | None = None  # one that began in an earlier block
        self._resume_offset = len(MAGIC)  # after damage, the next block

    def restart(self, fd: int, start: int) -> None:
        self.offset -= self.offset % BLOCK_BYTES
        self.attach_bytes = BLOCK_BYTES  # a flood brings us here at each tick
        self._pending = b""
        self._record = None
        self._resume_offset = len(MAGIC)

    def read(self, fd: int, size: int, budget_bytes: int) -> Iterator[Batch]:
        if MAGIC.startswith(os.pread(fd, len(MAGIC), 0)):
            self.problem = ""
            yield from super().read(fd, size, budget_bytes)
        else:
            self.problem = "not a W&B run file of a known version: its first bytes differ"
            self.offset = size
            self.at_end = True

    def finish(self) -> Iterator[Batch]:
        yield from ()

    def parse(self, data: bytes) -> Iterator[Batch]:
        batch = Batch()
        for record in self._records(self._pending + data, batch):
            try:
                parsed = _Record.FromString(record)
            except DecodeError:
                batch.damaged += 1
                continue
            if parsed.HasField("history"):
                self._add(batch, parsed.history.items, len(record))
            elif parsed.HasField("exit"):
                batch.exit_code = parsed.exit.code
        yield batch

    def _records(self, data: bytes, batch: Batch) -> Iterator[bytes]:
        base = self.offset - len(data)
        at = max(0, self._resume_offset - base)
        while at + _CHUNK.size <= len(data):
            block_end = at + BLOCK_BYTES - (base + at) % BLOCK_BYTES
            checksum, length, kind = _CHUNK.unpack_from(data, at)
            end = at + _CHUNK.size + length
            is_sound = WHOLE <= kind <= LAST and end <= block_end
            if is_sound and end > len(data):
                break
            if is_sound and zlib.crc32(data[at + _CHUNK.size - 1 : end]) == checksum:
                if (record := self._join(kind, data[at + _CHUNK.size : end])) is not None:
                    yield record
                at = end if block_end - end >= _CHUNK.size else block_end
            else:
                batch.damaged += 1
                at = block_end
                self._record = None
        self._pending = data[at:]
        self._resume_offset = base + at

    def _join(self, kind: int, chunk: bytes) -> bytes | None:
        if kind in (WHOLE, FIRST):
            self._record = bytearray()
        if (record := self._record) is None:
            return None
        record += chunk
        if len(record) > MAX_RECORD_BYTES:
            self._counts["oversized_records"] += 1
            self._record = None
        elif kind in (WHOLE, LAST):
            self._record = None
            return bytes(record)
        return None

    def _add(self, batch: Batch, items: Any, size: int) -> None:
        row = {schema.text(item.key or b".".join(item.nested_key)): item.json for item in items}
        # Images, tables and histograms come with numbers that are no metrics, such as their width.
        numbers = {
            key: value
            for key, text in row.items()
            if len(text) <= _MAX_NUMBER_BYTES
            and key.rpartition(".")[0] + "._type" not in row
            and (value := number(text.decode("latin-1"))) is not None
        }
        if (wall_time := wall_time_of(numbers.get("_timestamp"))) is None:
            batch.damaged += 1
            return
        counters = {key: int(numbers[key]) for key in _STEPS if 0 <= numbers.get(key, -1) < MAX_STEP}
        values = {key: value for key, value in numbers.items() if key and key[0] != "_" and key not in _STEPS}
        batch.events += 1
        self._axes.add(batch, wall_time, counters or {"": NO_STEP}, values, size)


def reader(options: Options) -> Reader:
    return RunReader(options)
