"""Tells a gzip that would fill the memory, before anything is parsed."""

import contextlib
import gzip
import os
import zlib
from typing import IO

# Traces and recordings shrink 5 to 40 times.
MAX_RATIO = 80
FREE_BYTES = 64 << 20
TOO_DENSE = f"unpacks to over {FREE_BYTES >> 20} MiB and over {MAX_RATIO} times its size, which is past the limit"


def is_too_dense(file: IO[bytes]) -> bool:
    """It leaves the file at its start. Damage is for the reader to report."""
    if not file.seekable():
        return False
    room = max(FREE_BYTES, MAX_RATIO * file.seek(0, os.SEEK_END))
    file.seek(0)
    with (
        contextlib.suppress(gzip.BadGzipFile, EOFError, zlib.error),
        gzip.GzipFile(fileobj=file, mode="rb") as unpacked,
    ):
        while room >= 0 and (data := unpacked.read(1 << 20)):
            room -= len(data)
    file.seek(0)
    return room < 0
