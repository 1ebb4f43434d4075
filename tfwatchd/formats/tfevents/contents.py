"""What a log's graph and its latest trace say. A large one is parsed in a child, within limits of memory and time."""

import contextlib
import json
import os
import resource
import subprocess
import sys
import threading
import time
from collections import Counter
from typing import Any

from google.protobuf.message import DecodeError

from tfwatchd.core.frame import QueueFacts, SlowestOp
from tfwatchd.formats.tfevents import graphs, steps
from tfwatchd.formats.tfevents.events import Decoded, Holds
from tfwatchd.formats.tfevents.records import Extent

MAX_BYTES = 256 << 20
MEMORY_BYTES = 640 << 20
CPU_SECONDS = 60
# A job may trace every step.
REST_SECONDS = 60
_one_at_a_time = threading.Lock()


def _parse(holds: Holds, step: int, data: bytes) -> Any:
    """Raises DecodeError."""
    if holds is Holds.GRAPH:
        return graphs.queues(data)
    return steps.slowest(step, steps.nodes(steps.Tagged.FromString(data).run_metadata))


class Contents:
    def __init__(self, counts: Counter[str]) -> None:
        self.queues: tuple[QueueFacts, ...] = ()
        self.slowest_op: SlowestOp | None = None
        self._counts = counts
        self._waiting: dict[Holds, Decoded] = {}  # the newest of each
        self._due = {Holds.GRAPH: 0.0, Holds.TRACE: 0.0}

    def note(self, event: Decoded) -> None:
        self._waiting[event.holds] = event

    def work(self, fd: int) -> None:
        """Never waits."""
        for holds, event in list(self._waiting.items()):
            if time.monotonic() < self._due[holds]:
                continue
            if isinstance(event.content, bytes):
                with contextlib.suppress(DecodeError):
                    self._keep(holds, _parse(holds, event.step, event.content))
            elif event.content.length > MAX_BYTES:
                self._counts["graphs_and_traces"] += 1
            elif _one_at_a_time.acquire(blocking=False):
                self._due[holds] = time.monotonic() + REST_SECONDS
                arguments = (event, event.content, os.dup(fd))
                threading.Thread(target=self._ask_a_child, args=arguments, name="contents", daemon=True).start()
            else:
                continue
            del self._waiting[holds]

    def _keep(self, holds: Holds, found: Any) -> None:
        if holds is Holds.GRAPH:
            self.queues = tuple(QueueFacts(*fields)._replace(feeders=tuple(fields[-1])) for fields in found)
        elif found:
            self.slowest_op = SlowestOp(*found)

    def _ask_a_child(self, event: Decoded, content: Extent, fd: int) -> None:
        command = [sys.executable, "-P", "-m", __name__, *map(str, (event.holds.value, event.step, *content))]
        try:
            done = subprocess.run(command, stdin=fd, capture_output=True, check=True, start_new_session=True)
            self._keep(event.holds, json.loads(done.stdout))
        except (OSError, ValueError, subprocess.SubprocessError):
            self._counts["graphs_and_traces"] += 1
        finally:
            os.close(fd)
            _one_at_a_time.release()


def _serve(holds: int, step: int, offset: int, length: int) -> None:
    for limit, most in ((resource.RLIMIT_DATA, MEMORY_BYTES), (resource.RLIMIT_CPU, CPU_SECONDS)):
        with contextlib.suppress(ValueError):  # it is lower already
            resource.setrlimit(limit, (most, most))
    with contextlib.suppress(OSError):
        os.nice(19)
    print(json.dumps(_parse(Holds(holds), step, os.pread(0, length, offset))))


if __name__ == "__main__":
    _serve(*map(int, sys.argv[1:]))
