"""Passes a job's output on unchanged, and keeps a copy of its end for the watcher.

The job keeps its input and its controlling terminal, so keys and job control need no help. It also keeps a plain file
that is its alone: the watcher can read that, and the job may seek in it or sync it.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import select
import stat
import termios
import threading
import time

from tfwatchd.sources.jobs import wrappers
from tfwatchd.sources.linux import kernel, processes
from tfwatchd.sources.runs.finding import consoles
from tfwatchd.wrapper import signals

KEPT_BYTES = 1 << 20
CHUNK_BYTES = 1 << 16
# After a few bytes it rests, so that a thousand lines a second do not wake it a thousand times.
FEW_BYTES = 2048
REST_SECONDS = 0.01
DRAIN_SECONDS = 1
# An unbuffered Python writes a line and its end apart, and another job's line must not get between them.
LINE_MILLISECONDS = 250
_PUNCH_A_HOLE = 3


class Relay:
    def __init__(self, targets: list[int]) -> None:
        """`targets` are the descriptors of ours that lead to one place."""
        self.targets = targets
        self.is_terminal = os.isatty(targets[0])
        self._source, self.inlet = os.openpty() if self.is_terminal else os.pipe()
        if self.is_terminal:
            modes = termios.tcgetattr(targets[0])
            modes[1] &= ~termios.OPOST  # the real terminal does that
            termios.tcsetattr(self.inlet, termios.TCSANOW, modes)
            self.resize()
        os.set_blocking(self._source, False)
        self._copy = wrappers.announce(wrappers.OUTPUT, os.readlink(f"/proc/self/fd/{self.inlet}"))
        self._size = 0
        self._is_open = True
        self._joins_lines = not self.is_terminal
        self._unfinished = b""
        self._turn = threading.Lock()

    @property
    def copy_path(self) -> str:
        return f"/proc/{os.getpid()}/fd/{self._copy}"

    @property
    def waits_for_its_reader(self) -> bool:
        return self._turn.locked()

    def start(self) -> None:
        threading.Thread(target=self._serve, daemon=True).start()

    def resize(self) -> bool:
        """Whether the size has changed."""
        with contextlib.suppress(OSError):
            wanted, present = (fcntl.ioctl(fd, termios.TIOCGWINSZ, bytes(8)) for fd in (self.targets[0], self.inlet))
            fcntl.ioctl(self.inlet, termios.TIOCSWINSZ, wanted)
            return wanted != present
        return False

    def drain(self) -> None:
        """Passes on all that the job has written. A process that it left behind may write on for ever."""
        deadline = time.monotonic() + DRAIN_SECONDS
        moved = 0
        while (count := self._move()) and ((moved := moved + count) < KEPT_BYTES or time.monotonic() < deadline):
            pass

    def close(self) -> None:
        """A process that outlives the job still writes here, and goes on doing so after we have ended."""
        os.close(self.inlet)
        self._joins_lines = False
        self.drain()
        with self._turn:
            was_open = self._is_open
            self._is_open = False
            waiting = select.poll()
            waiting.register(self._source, select.POLLIN)
            if was_open and waiting.poll(0) != [(self._source, select.POLLHUP)]:
                os.set_blocking(self._source, True)
                signals.start_cat(self._source, self.targets[0])

    def _serve(self) -> None:
        waiting = select.poll()
        waiting.register(self._source, select.POLLIN)
        while self._is_open:
            waiting.poll(LINE_MILLISECONDS if self._unfinished else None)
            if self._move(may_hold=True) < FEW_BYTES:
                time.sleep(REST_SECONDS)

    def _move(self, may_hold: bool = False) -> int:
        with self._turn:
            if not self._is_open:
                return 0
            data = b""
            with contextlib.suppress(OSError):  # it is empty, or it is a terminal that nobody has open
                data = os.read(self._source, CHUNK_BYTES)
            self._keep(data)
            try:
                self._write(self._due(data, may_hold and self._joins_lines))
            except OSError as error:
                # The job learns of a reader's end by SIGPIPE or EIO. A full disk must not kill it that way.
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    self._is_open = False
                    os.close(self._source)
            return len(data)

    def _due(self, data: bytes, may_hold: bool) -> bytes:
        """The start of a line is held back for one move at most."""
        text = self._unfinished + data
        end = text.rfind(b"\n") + 1
        if not may_hold or (self._unfinished and not end):
            end = len(text)
        self._unfinished = text[end:]
        return text[:end]

    def _write(self, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(self.targets[0], data) :]
            except BlockingIOError:
                select.select([], [self.targets[0]], [])

    def _keep(self, data: bytes) -> None:
        before = self._size
        with contextlib.suppress(OSError):
            self._size += os.write(self._copy, data)
        if self._size // KEPT_BYTES > max(1, before // KEPT_BYTES):
            start = ctypes.c_int64(0)
            length = ctypes.c_int64(self._size - KEPT_BYTES)
            ctypes.CDLL(None).fallocate(self._copy, _PUNCH_A_HOLE, start, length)


def relayed_outputs() -> list[list[int]]:
    """Our descriptors. Output and errors that go to one place share a relay, which keeps their order."""
    places: dict[tuple[int, int], list[int]] = {}
    for fd in (1, 2):
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode) or _is_shared(fd):
            places.setdefault((status.st_dev, status.st_ino), []).append(fd)
    return list(places.values())


def _is_shared(fd: int) -> bool:
    """Whether the file may hold another job's lines, which must not be taken for ours."""
    if fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_APPEND or os.lseek(fd, 0, os.SEEK_CUR):
        return True
    path = kernel.link(f"/proc/self/fd/{fd}")
    others = set(processes.numbered("/proc")) - {os.getpid()}
    return any(path in consoles.targets_of(pid) for pid in others)
