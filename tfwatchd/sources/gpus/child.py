"""Starts the process that reads NVML, and talks to it."""

import contextlib
import json
import os
import select
import subprocess
import sys
import time
from typing import IO, Any, cast

# Without persistence mode, starting NVML wakes each GPU in turn.
START_SECONDS = 30.0
RETRY_SECONDS = 15.0
NO_DRIVER_RETRY_SECONDS = 600.0
_LIBRARY_NOT_FOUND = 12


class Failure(Exception):
    def __init__(self, problem: str, retry_seconds: float) -> None:
        self.problem = problem
        self.retry_seconds = retry_seconds


class Child:
    def __init__(self, reads_gpm: bool) -> None:
        module = next(
            filter(os.path.isfile, (os.path.join(folder, "pynvml.py") for folder in sys.path if folder)), None
        )
        if module is None:
            raise Failure("the package nvidia-ml-py is not installed", NO_DRIVER_RETRY_SECONDS)
        script = os.path.join(os.path.dirname(__file__), "nvml_child.py")
        self.process = subprocess.Popen(
            [sys.executable, "-I", "-S", script, module, json.dumps(reads_gpm)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,  # Ctrl-C is the daemon's to handle
        )
        self._input = cast(IO[bytes], self.process.stdin)
        self._output = cast(IO[bytes], self.process.stdout)
        self.started = time.monotonic()
        self.patience_seconds = START_SECONDS
        self._buffer = b""

    def ask(self, passed_over: set[int]) -> None:
        with contextlib.suppress(BrokenPipeError):  # its last words say why
            self._input.write(json.dumps(sorted(passed_over)).encode() + b"\n")

    def ask_once(self, passed_over: set[int]) -> None:
        self.ask(passed_over)
        self._input.close()

    def hear(self) -> Any:
        waiting = select.poll()
        waiting.register(self._output, select.POLLIN)
        while b"\n" not in self._buffer:
            if not waiting.poll(self.patience_seconds * 1000):
                raise TimeoutError
            if not (chunk := self._output.read(1 << 16)):
                raise Failure("the process that reads NVML has died", RETRY_SECONDS)
            self._buffer += chunk
        line, _, self._buffer = self._buffer.partition(b"\n")
        if not line.startswith(b"{"):
            return self.hear()  # the library's own warning
        message = json.loads(line)
        if message.get("code") == _LIBRARY_NOT_FOUND:
            raise Failure("no NVIDIA driver is installed", NO_DRIVER_RETRY_SECONDS)
        if "failed" in message:
            raise Failure(f"NVML reports: {message['failed']}", RETRY_SECONDS)
        return message

    def kill(self) -> bool:
        """False if it survives, stuck in the driver."""
        self.process.kill()
        self._input.close()
        self._output.close()
        try:
            self.process.wait(timeout=1)
        except subprocess.TimeoutExpired:
            return False
        return True
