"""Delivers messages to one receiver, in order and off the loop, and tries again until they arrive."""

import logging
import random
import threading
import time
from collections import Counter, deque
from urllib.parse import urlsplit

from tfwatchd.notify.post import post

log = logging.getLogger(__name__)

MAX_WAITING = 1000
FIRST_RETRY_SECONDS = 1.0
MAX_RETRY_SECONDS = 60
MAX_RETRY_AFTER_SECONDS = 3600
# One message that a receiver always fails on must not hold up the rest for ever.
GIVE_UP_SECONDS = 6 * 3600


class Sender:
    def __init__(self, url: str) -> None:
        self.outcomes = Counter(delivered=0, retried=0, dropped=0)
        self._url = url
        self._name = urlsplit(url).netloc.rpartition("@")[2]
        self._waiting: deque[bytes] = deque()
        self._changed = threading.Condition()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="webhook", daemon=True)
        self._thread.start()

    def send(self, body: bytes) -> None:
        with self._changed:
            if len(self._waiting) >= MAX_WAITING:
                del self._waiting[1]  # the oldest that is not under way
                self.outcomes["dropped"] += 1
            self._waiting.append(body)
            self._changed.notify()

    def close(self, deadline: float) -> None:
        """Gives what is waiting one more try."""
        with self._changed:
            self._stopping.set()
            self._changed.notify()
        self._thread.join(max(0, deadline - time.monotonic()))
        if self._waiting:
            log.warning("stopping with %d alerts not delivered to %s", len(self._waiting), self._name)

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._stopping.is_set())
                if not self._waiting:
                    return
                body = self._waiting[0]
            if not self._deliver(body):
                return
            with self._changed:
                self._waiting.popleft()

    def _deliver(self, body: bytes) -> bool:
        """False if it is still undelivered when we stop."""
        delay, started = FIRST_RETRY_SECONDS, time.monotonic()
        while failure := post(self._url, body):
            if not failure.retry or time.monotonic() - started >= GIVE_UP_SECONDS:
                log.error("gave up on an alert to %s: %s", self._name, failure.reason)
                self.outcomes["dropped"] += 1
                return True
            if self._stopping.is_set():
                return False
            if delay == FIRST_RETRY_SECONDS:
                log.warning(
                    "cannot deliver an alert to %s: %s; trying again until it arrives", self._name, failure.reason
                )
            self.outcomes["retried"] += 1
            asked = min(failure.retry_after_seconds, MAX_RETRY_AFTER_SECONDS)
            self._stopping.wait(max(asked, delay * random.uniform(0.5, 1)))
            delay = min(2 * delay, MAX_RETRY_SECONDS)
        if delay != FIRST_RETRY_SECONDS:
            log.info("%s takes alerts again", self._name)
        self.outcomes["delivered"] += 1
        return True
