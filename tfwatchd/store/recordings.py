"""The recording format, and the folder that its chunks are kept in.

A chunk is one gzip member of JSON lines: a header with the state and the settings, then a few minutes of frames.
A recording is chunks one after another, so it is a gzip file too.
"""

import contextlib
import gzip
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import IO

from tfwatchd.core.frame import Frame, JobReading
from tfwatchd.core.state import State
from tfwatchd.core.thresholds import Thresholds
from tfwatchd.store import codec, states, upgrade
from tfwatchd.store.codec import TooNew, Unreadable
from tfwatchd.store.excerpts import Excerpt

FORMAT = states.FORMAT
MAX_LINE_BYTES = 256 << 20
FOLDER = "recordings"
_MARK = re.compile(rb'\{"tfwatchd_recording":(\d{1,9}),')
_OLD_ERRORS = re.compile(rb'"xids":\[\d')
_GZIP = 31


@dataclass(frozen=True, slots=True)
class Header:
    tfwatchd_recording: int
    version: str
    name: str
    follows: str  # the chunk whose last frame gave this state, if any
    thresholds: Thresholds
    state: State


@dataclass(frozen=True, slots=True)
class _Repeating:
    """A frame without the jobs whose readings are those of the frame before."""

    job_keys: tuple[str, ...]
    frame: Frame

    def whole(self, before: Header | Frame) -> Frame:
        earlier = before.known_jobs if isinstance(before, Frame) else ()
        jobs = {job.key: job for job in (*earlier, *self.frame.known_jobs)}
        if not jobs.keys() >= set(self.job_keys):
            raise Unreadable("a frame repeats a job that was never given")
        return replace(self.frame, jobs=tuple(jobs[key] for key in self.job_keys))


class Chunk:
    def __init__(self, header: Header) -> None:
        self.name = header.name
        self._packer = zlib.compressobj(1, wbits=_GZIP, memLevel=6)
        self._data = bytearray()
        self._jobs: dict[str, JobReading] = {}
        self._write(codec.pieces(header))

    def add(self, frame: Frame) -> None:
        earlier = self._jobs
        jobs = frame.known_jobs
        self._jobs = {job.key: job for job in jobs}
        fresh = tuple(job for job in jobs if earlier.get(job.key) != job)
        line = frame if len(fresh) == len(jobs) else _Repeating(tuple(self._jobs), replace(frame, jobs=fresh))
        self._write([codec.encode(line).encode()])

    def _write(self, line: Iterable[bytes]) -> None:
        self._data += b"".join(map(self._packer.compress, chain(line, [b"\n"])))

    @property
    def size_bytes(self) -> int:
        return len(self._data)

    def so_far(self) -> bytes:
        return bytes(self._data) + self._packer.copy().flush()


def read(file: IO[bytes], name: str, only: Excerpt | None = None) -> Iterator[Header | Frame]:
    """Raises Unreadable at the first damage."""
    entry: Header | Frame | None = None
    try:
        with gzip.GzipFile(fileobj=file) as lines:
            for line in iter(lambda: lines.readline(MAX_LINE_BYTES), b""):
                if mark := _MARK.match(line):
                    entry = _header(int(mark[1]), line, name, only)
                elif entry:
                    entry = _frame(line, entry, only)
                else:
                    raise gzip.BadGzipFile
                yield entry
    except gzip.BadGzipFile:
        raise Unreadable(f"{name} is damaged, or is no recording; tfwatchd incidents ID --export makes one") from None
    except (EOFError, zlib.error):
        raise Unreadable(f"{name} is cut short or damaged") from None
    except TooNew:
        raise
    except Unreadable as error:
        raise Unreadable(f"{name} is damaged: {error}") from None


def _frame(line: bytes, before: Header | Frame, only: Excerpt | None) -> Frame:
    plain = codec.parse(line)
    repeats = line.startswith(b'{"job_keys"')
    with contextlib.suppress(LookupError, TypeError, AttributeError):  # building it will say what is wrong
        if _OLD_ERRORS.search(line):
            upgrade.errors_of_1(plain.get("frame", plain))
        if only:
            only.of_frame(plain)
    return codec.build(_Repeating, plain).whole(before) if repeats else codec.build(Frame, plain)


def _header(version: int, line: bytes, name: str, only: Excerpt | None) -> Header:
    """Frames play even where the state before them cannot be read."""
    if version > FORMAT:
        raise TooNew(name, version, FORMAT)
    plain = codec.parse(line)
    state = State()
    if only:
        with contextlib.suppress(LookupError, TypeError, AttributeError):
            only.of_state(plain["state"])
    with contextlib.suppress(Unreadable):
        state = states.of_format(version, plain.get("state"))
    return replace(codec.build(Header, plain | {"state": {}}), state=state)


def gather(state_dir: str, names: Iterable[str]) -> Iterator[bytes]:
    """The chunks that are still there and whole."""
    for name in names:
        path = os.path.join(state_dir, FOLDER, f"{os.path.basename(name)}.gz")
        with contextlib.suppress(FileNotFoundError, zlib.error), open(path, "rb") as file:
            data = file.read()
            zlib.decompress(data, _GZIP)
            yield data


class RecordingStore:
    def __init__(self, state_dir: str, capacity_bytes: float) -> None:
        self.capacity_bytes = capacity_bytes
        self._folder = Path(state_dir, FOLDER)

    @cached_property
    def _sizes(self) -> dict[str, int]:
        return {path.name: path.stat().st_size for path in self._folder.glob("*.gz")}

    def put(self, name: str, data: bytes) -> None:
        """The oldest make room. Raises OSError."""
        os.makedirs(self._folder, mode=0o700, exist_ok=True)
        path = self._folder / f"{name}.gz"
        draft = self._folder / f"draft-{os.getpid()}"
        self._sizes[path.name] = len(data)
        excess = sum(self._sizes.values()) - self.capacity_bytes
        for oldest in sorted(self._sizes.keys() - {path.name}):
            if excess > 0:
                excess -= self._sizes.pop(oldest)
                (self._folder / oldest).unlink(missing_ok=True)
        try:
            draft.write_bytes(data)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)  # on a full disk, the database needs the room more
