"""Writes TensorBoard's event files, with no protobuf library."""

from __future__ import annotations

import contextlib
import functools
import importlib
import itertools
import os
import struct
import tempfile
import time

from .guard import warn

serials = itertools.count()


@functools.lru_cache(maxsize=None)
def _crc_of_byte(crc: int) -> int:
    for _ in range(8):
        crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc


def _checksum(data: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _crc_of_byte((crc ^ byte) & 0xFF) ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def record(data: bytes) -> bytes:
    length = struct.pack("<Q", len(data))
    return length + _checksum(length) + data + _checksum(data)


def large_record(data: bytes) -> bytes:
    """Framed by TensorFlow: our checksum would compete with training for the GIL, for seconds."""
    with tempfile.NamedTemporaryFile() as file:
        with importlib.import_module("tensorflow").io.TFRecordWriter(file.name) as writer:
            writer.write(data)
        return file.read()


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def field(number: int, data: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def event(wall_time: float, step: int, what: bytes) -> bytes:
    return struct.pack("<BdB", 1 << 3 | 1, wall_time, 2 << 3) + _varint(step % 2**64) + what


def summary(values: dict[str, float]) -> bytes:
    scalars = (
        field(1, f"tfwatchd/{tag}".encode(errors="replace")) + struct.pack("<Bf", 2 << 3 | 5, value)
        for tag, value in values.items()
    )
    return field(5, b"".join(field(1, scalar) for scalar in scalars))


class EventFile:
    def __init__(self, logdir: str) -> None:
        self.logdir = logdir
        self.fd: int | None = None
        self.size = 0
        self.may_make_logdir = True  # only a probe that starts may bring back a deleted one

    def append(self, data: bytes) -> None:
        try:
            if self.fd is not None and not os.fstat(self.fd).st_nlink:
                self.close()
            fd = self._open() if self.fd is None else self.fd
            self.may_make_logdir = False
            if not self.size:
                data = record(event(time.time(), 0, field(3, b"brain.Event:2"))) + data
            if os.pwrite(fd, data, self.size) < len(data):
                os.ftruncate(fd, self.size)  # TensorBoard reads nothing after a torn record
                raise OSError("the disk or the quota is full")
            self.size += len(data)
        except (OSError, ValueError) as error:
            warn(f"cannot write to {self.logdir}", error)

    def _open(self) -> int:
        if self.may_make_logdir:
            os.makedirs(self.logdir, exist_ok=True)
        name = f"events.out.tfevents.{int(time.time())}.{os.uname().nodename}.{os.getpid()}.{next(serials)}.tfwatchd"
        self.fd = os.open(os.path.join(self.logdir, name), os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_CLOEXEC, 0o666)
        self.size = 0
        return self.fd

    def close(self) -> None:
        fd = self.fd
        self.fd = None
        if fd is not None:
            with contextlib.suppress(OSError):
                os.close(fd)
