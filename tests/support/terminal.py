"""A real terminal, with a command as its session."""

import contextlib
import fcntl
import os
import pty
import signal
import struct
import termios
import threading


def _log_in():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    for number in (signal.SIGINT, signal.SIGQUIT):  # a shell ignores these for tests that it starts with &
        signal.signal(number, signal.SIG_DFL)


class Terminal:
    def __init__(self, rig, command, columns=100):
        self._rig, (self._keyboard, device), self.shown = rig, pty.openpty(), b""
        self.resize(columns)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), device)
        self.process = rig.spawn("terminal", command, **streams, preexec_fn=_log_in)
        os.close(device)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with contextlib.suppress(OSError):
            while data := os.read(self._keyboard, 1 << 16):
                self.shown += data
        os.close(self._keyboard)

    def resize(self, columns):
        fcntl.ioctl(self._keyboard, termios.TIOCSWINSZ, struct.pack("4H", 30, columns, 0, 0))

    def type(self, keys, then=None):
        start = len(self.shown)
        os.write(self._keyboard, keys.encode())
        if then:
            self.wait(then, start)

    def wait(self, text, start=0):
        try:
            self._rig.wait(lambda: text.encode() in self.shown[start:], 60)
        except AssertionError as error:
            raise AssertionError(self.shown[-2000:]) from error

    def end(self, seconds=60):
        status = self.process.wait(seconds)
        self._reader.join(10)
        return status
