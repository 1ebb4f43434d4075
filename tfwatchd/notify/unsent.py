"""Alerts that outlive their sender: one file each in the state directory, for the next process with that receiver.

A process holds the lock of each file that it is sending. The kernel frees it however that process ends, so no two
send the same one. The work has a thread of its own, since the disk may hang.
"""

import contextlib
import fcntl
import os
import queue
import secrets
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO

from tfwatchd.notify.outbox import Delivery
from tfwatchd.notify.receiver import Receiver
from tfwatchd.store import codec
from tfwatchd.store.codec import Unreadable
from tfwatchd.store.writer import HUNG_SECONDS

SCAN_SECONDS = 5
MAX_ADOPTED = 100  # at a time, since each takes a descriptor
KEPT_SECONDS = 30 * 86400


class Unsent:
    def __init__(self, state_dir: str, receiver: Receiver, adopt: Callable[[Delivery], None]) -> None:
        self.receiver = receiver
        self.has_failed = False
        self._state_dir = state_dir
        self._adopt = adopt
        self._held: dict[str, tuple[Path, IO[bytes]]] = {}  # by the alert's id
        self._work: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._work.put(self._scan)

    @property
    def folder(self) -> Path:
        return Path(self._state_dir, "unsent", self.receiver.address)

    def start(self) -> None:
        threading.Thread(target=self._serve, name="unsent", daemon=True).start()

    def put(self, delivery: Delivery) -> None:
        self._work.put(partial(self._write, delivery))

    def remove(self, alert_id: str) -> None:
        self._work.put(partial(self._remove, alert_id))

    def settle(self) -> None:
        """Waits a moment for the work so far."""
        done = threading.Event()
        self._work.put(done.set)
        done.wait(HUNG_SECONDS)

    def close(self) -> None:
        """Leaves the files to other processes."""
        self._work.put(None)

    def _serve(self) -> None:
        while work := self._next_work():
            try:
                work()
            except OSError:
                self.has_failed = True
        for _, file in self._held.values():
            file.close()

    def _next_work(self) -> Callable[[], None] | None:
        try:
            return self._work.get(timeout=SCAN_SECONDS)
        except queue.Empty:
            return self._scan

    def _write(self, delivery: Delivery) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = self.folder / f"{time.time_ns()}-{secrets.token_hex(4)}.draft"
        file = draft.open("xb", buffering=0)
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(codec.encode(delivery).encode())
            os.fsync(file.fileno())
            path = draft.rename(draft.with_suffix(".json"))
        except OSError:
            file.close()
            draft.unlink()
            raise
        self._remove(delivery.notice.id)
        self._held[delivery.notice.id] = path, file

    def _remove(self, alert_id: str) -> None:
        if alert_id in self._held:
            path, file = self._held.pop(alert_id)
            with file:
                path.unlink(missing_ok=True)

    def _scan(self) -> None:
        ours = {path for path, _ in self._held.values()}
        for path in sorted(set(self.folder.glob("*.json")) - ours):
            if len(self._held) < MAX_ADOPTED:
                with contextlib.suppress(OSError, Unreadable):  # another process has it, or has just sent it
                    self._take(path)

    def _take(self, path: Path) -> None:
        with contextlib.ExitStack() as closing:
            file = closing.enter_context(path.open("r+b"))  # NFS locks only what is open for writing
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if time.time() - path.stat().st_mtime > KEPT_SECONDS:
                path.unlink()
                return
            delivery = codec.decode(Delivery, file.read())
            self._remove(delivery.notice.id)
            self._held[delivery.notice.id] = path, file
            closing.pop_all()
        self._adopt(delivery)
