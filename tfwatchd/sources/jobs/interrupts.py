"""Whether a job that exited with a failure was only answering Ctrl-C or its scheduler.

Lightning catches Ctrl-C and exits with 1, and submitit exits with 255 once it has requeued its job. Both say so in
their output. Where that goes to a terminal, Lightning still shows it: it ignores SIGINT for its last second or so.
"""

import re
import signal
import threading
import time
from collections.abc import Collection

from tfwatchd.sources.jobs import outputs
from tfwatchd.sources.jobs.outputs import Output
from tfwatchd.sources.linux import kernel

POLL_SECONDS = 0.4
RECENT_SECONDS = 30
READ_SECONDS = 0.5
LAST_LINES = 12
_SAYS_SO = re.compile(r"Detected KeyboardInterrupt|^KeyboardInterrupt\b|Exiting gracefully after preemption")
_SIGINT = 1 << signal.SIGINT - 1


class Interrupts:
    def __init__(self) -> None:
        self._outputs: dict[int, list[Output]] = {}
        self._unread: tuple[int, ...] = ()
        self._caught: dict[int, float] = {}  # when each was last seen to catch SIGINT
        self._ignoring: set[int] = set()
        self._polling = self._reading = threading.Thread()

    def watch(self, pids: Collection[int]) -> None:
        """Where a job's output goes must be learned while it lives."""
        if self._outputs.keys() == set(pids):
            return
        self._outputs = {pid: self._outputs[pid] if pid in self._outputs else outputs.of_both(pid) for pid in pids}
        self._unread = tuple(pid for pid, files in self._outputs.items() if not files)
        self._caught = {pid: when for pid, when in self._caught.copy().items() if pid in self._outputs}
        if self._unread and not self._polling.is_alive():
            self._polling = threading.Thread(target=self._poll, name="interrupts", daemon=True)
            self._polling.start()

    def answered_one(self, pid: int) -> bool:
        if pid in self._ignoring and time.monotonic() - self._caught.get(pid, -RECENT_SECONDS) < RECENT_SECONDS:
            return True
        if self._reading.is_alive():  # its mount hangs
            return False
        lines: list[str] = []
        tails = (line for each in self._outputs.get(pid, []) for line in outputs.tail(each)[-LAST_LINES:])
        self._reading = threading.Thread(target=lines.extend, args=(tails,), daemon=True)
        self._reading.start()
        self._reading.join(READ_SECONDS)
        return any(map(_SAYS_SO.search, lines[:]))

    def _poll(self) -> None:
        while pids := self._unread:
            ignoring = self._ignoring & set(pids)
            for pid in pids:
                fields = kernel.read_or_empty(f"/proc/{pid}/task/{pid}/stat").rpartition(")")[2].split()
                if fields[31:] and int(fields[31]) & _SIGINT:
                    self._caught[pid] = time.monotonic()
                    ignoring.discard(pid)
                elif fields[31:] and int(fields[30]) & _SIGINT:
                    ignoring.add(pid)
            self._ignoring = ignoring
            time.sleep(POLL_SECONDS)
