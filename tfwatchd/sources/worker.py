"""Runs one source on a thread of its own, so that a read that hangs cannot stop the loop."""

import queue
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from tfwatchd import bugs
from tfwatchd.core.frame import SourceHealth
from tfwatchd.core.frame.missing import UNREAD, Missing, Reading

T = TypeVar("T")
# A source that is late for less than this is slow, not down.
STUCK_SECONDS = 5


class Worker(Generic[T]):
    """One poll at a time: a stuck one is never doubled, and a late result goes into a later frame."""

    def __init__(self, name: str) -> None:
        self.problem = "not read yet"
        self.poll_seconds: Reading = UNREAD
        self._name = name
        self._asked: float | None = None
        self._polls: queue.SimpleQueue[Callable[[], T] | None] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[T | Missing] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    def ask(self, poll: Callable[[], T]) -> None:
        if self._asked is None:
            self._asked = time.monotonic()
            self._polls.put(poll)

    def take(self, deadline: float) -> T | Missing:
        if self._asked is None:
            return Missing(f"the {self._name} source was not asked")
        # One that missed an earlier deadline is not waited for again.
        overdue = time.monotonic() - self._asked >= STUCK_SECONDS
        try:
            result = self._results.get(timeout=0 if overdue else max(0, deadline - time.monotonic()))
        except queue.Empty:
            if overdue:
                self.problem = f"the {self._name} source does not answer"
            return Missing(f"the {self._name} source is late")
        self._asked = None
        self.problem = result.reason if isinstance(result, Missing) else ""
        return result

    def health(self) -> SourceHealth:
        return SourceHealth(self._name, self.problem, self.poll_seconds)

    def close(self, last: Callable[[], None] = lambda: None) -> None:
        """`last` runs on the worker's thread, once a poll that is under way has ended."""
        self._last = last
        self._polls.put(None)

    def _serve(self) -> None:
        while poll := self._polls.get():
            started = time.monotonic()
            result: T | Missing
            try:
                result = poll()
            except OSError as error:
                result = Missing(str(error))
            except Exception as error:
                result = Missing(f"a bug in tfwatchd: {type(error).__name__}")
                bugs.note(f"the {self._name} source", error)
            self.poll_seconds = time.monotonic() - started
            self._results.put(result)
        self._last()


class Remembering(Worker[T]):
    """For a source whose last result stands in for one that is late or has failed. `late` adapts it to that."""

    def __init__(self, name: str, first: T, late: Callable[[T, Missing], T] = lambda last, _: last) -> None:
        super().__init__(name)
        self.result = first
        self._late = late

    def take(self, deadline: float) -> T:
        result = super().take(deadline)
        self.result = self._late(self.result, result) if isinstance(result, Missing) else result
        return self.result
