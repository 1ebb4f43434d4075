"""Finds the trace that a path means, and reads it by what it holds."""

import gzip
import io
import json
import mmap
import os
import re
import zlib
from collections.abc import Callable
from typing import IO, Any

from google.protobuf.message import DecodeError

from tfwatchd import packed
from tfwatchd.formats.tfevents import names, records
from tfwatchd.offline import lfs
from tfwatchd.offline.traces import chrome, executor, json_stream, xplane
from tfwatchd.offline.traces.timeline import Timeline, Unreadable

MAX_FILE_BYTES = 8 << 30  # also once it is unpacked
MAX_UNPACKED_PROTOBUF_BYTES = 256 << 20
_NAME = re.compile(r"\.xplane\.pb$|(trace|timeline)[^/]*\.json(\.gz)?$")
_PLANE = re.compile(rb"\x0a.{1,24}\x12.(/host:|/device:|Task Env)", re.DOTALL)
_STEP_STATS = re.compile(rb"\x0a.{1,5}\x0a.{1,5}\x0a.{1,2}/(job|device|[cg]pu):", re.DOTALL)


def may_hold_one(name: str) -> bool:
    return bool(_NAME.search(name)) or names.is_event_file(name)


def is_binary_trace(path: str) -> bool:
    """A frozen graph's name ends in .pb too."""
    with open(path, "rb") as file:
        return _is_protobuf(file.read(128))


def read(file: IO[bytes], name: str, advance: Callable[[int], None]) -> Timeline:
    """Raises Unreadable and OSError."""
    size = os.fstat(file.fileno()).st_size
    head = os.pread(file.fileno(), 128, 0)
    if head.startswith(lfs.START):
        raise Unreadable(lfs.PROBLEM)
    if not size:
        raise Unreadable("is empty")
    if records.starts_a_record(head) or names.is_event_file(name):
        timeline = Timeline("run_metadata")
        if not executor.add_logged(timeline, file.fileno(), size, advance) and not timeline.steps:
            raise Unreadable("is a log that is cut off or damaged, and holds no whole trace")
        return timeline
    _check_size(size)
    try:
        if head.startswith(b"\x1f\x8b"):
            return _gzipped(file, advance)
        if _is_protobuf(head):
            with mmap.mmap(file.fileno(), size, prot=mmap.PROT_READ) as mapped:
                return _protobuf(mapped, advance)
        return _json(file, file, head, advance)
    except (DecodeError, EOFError, zlib.error, gzip.BadGzipFile):
        raise Unreadable("is cut off or damaged") from None


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise Unreadable("is too large, at over 8 GiB unpacked; trace fewer steps")


def _is_protobuf(head: bytes) -> bool:
    return bool(_PLANE.match(head) or _STEP_STATS.match(head))


def _gzipped(file: IO[bytes], advance: Callable[[int], None]) -> Timeline:
    if packed.is_too_dense(file):
        raise Unreadable(f"{packed.TOO_DENSE}; if you trust it, gunzip it first")
    unpacked = gzip.GzipFile(fileobj=file)
    head = unpacked.peek(128)[:128]
    if not _is_protobuf(head):
        return _json(file, unpacked, head, advance)
    if len(data := unpacked.read(MAX_UNPACKED_PROTOBUF_BYTES + 1)) > MAX_UNPACKED_PROTOBUF_BYTES:
        raise Unreadable("is too large to read while it is compressed; gunzip it first")
    return _protobuf(data, lambda _: None)


def _json(file: IO[bytes], unpacked: Any, head: bytes, advance: Callable[[int], None]) -> Timeline:
    encoding = json.detect_encoding(head)
    if not head.decode(encoding, "ignore").lstrip().startswith(("{", "[")):
        raise Unreadable("is neither a trace nor a model of a known kind")
    text = io.TextIOWrapper(unpacked, encoding, errors="replace", newline="")

    def read(count: int) -> str:
        before = file.tell()
        chunk = text.read(count)
        advance(file.tell() - before)
        _check_size(unpacked.tell())
        return chunk

    return chrome.read(json_stream.events(read))


def _protobuf(data: Any, advance: Callable[[int], None]) -> Timeline:
    if _PLANE.match(data[:128]):
        return xplane.read(data, advance)
    timeline = Timeline("run_metadata")
    executor.add(timeline, data, 0)
    return timeline
