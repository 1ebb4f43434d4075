"""A container's log: the console, wrapped line by line by Docker or by Kubernetes."""

import contextlib
import json
import re

from tfwatchd.formats.console import log
from tfwatchd.formats.format import Options, Reader
from tfwatchd.formats.lines import Lines

NAME = "container"
# Runtimes cut output into records of 16 KiB, and JSON can make those six times as long.
MAX_RECORD_BYTES = 128 << 10
MAX_RECORDS = 4096  # more than a chunk of real ones holds
_CRI = re.compile(rb"\S+ std(?:out|err) ([FP])\S* (.*)", re.DOTALL)

run_of = log.run_of


def matches(name: str) -> bool:
    return name.endswith("-json.log")


def text_of(record: bytes) -> bytes:
    if match := _CRI.fullmatch(record):
        return match[2] + (b"\n" if match[1] == b"F" else b"")
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return bytes(json.loads(record)["log"].encode(errors="replace"))
    return b""


class ContainerReader(log.ConsoleReader):
    attach_bytes = 2 * MAX_RECORD_BYTES
    budget_bytes = attach_bytes
    max_lag_bytes = attach_bytes

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._records = Lines(MAX_RECORD_BYTES, ends=b"")

    def restart(self, fd: int, start: int) -> None:
        super().restart(fd, start)
        self._records.restart(mid_line=self.offset > start)

    def unwrap(self, data: bytes) -> bytes:
        return b"".join(map(text_of, self._records.feed(data)[-MAX_RECORDS:]))


def reader(options: Options) -> Reader:
    return ContainerReader(options)
