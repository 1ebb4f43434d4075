"""Starts the process that reads NVML, and talks to it."""

import json
import os
import select
import subprocess
import sys
import time
from typing import Any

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
    def __init__(self) -> None:
        module = next(
            filter(os.path.isfile, (os.path.join(folder, "pynvml.py") for folder in sys.path if folder)), None
        )
        if module is None:
            raise Failure("the package nvidia-ml-py is not installed", NO_DRIVER_RETRY_SECONDS)
        script = os.path.join(os.path.dirname(__file__), "nvml_child.py")
        self.process = subprocess.Popen(
            [sys.executable, "-I", "-S", script, module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,  # Ctrl-C is the daemon's to handle
        )
        self.started = time.monotonic()
        self.patience_seconds = START_SECONDS
        self._buffer = b""

    def ask(self, passed_over: set[int]) -> None:
        assert self.process.stdin
        try:
            self.process.stdin.write(json.dumps(sorted(passed_over)).encode() + b"\n")
        except BrokenPipeError:
            return  # its last words say why

    def hear(self) -> Any:
        assert self.process.stdout
        waiting = select.poll()
        waiting.register(self.process.stdout, select.POLLIN)
        while b"\n" not in self._buffer:
            if not waiting.poll(self.patience_seconds * 1000):
                raise TimeoutError
            if not (chunk := self.process.stdout.read(1 << 16)):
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
        try:
            self.process.communicate(timeout=1)
        except subprocess.TimeoutExpired:
            return False
        return True
