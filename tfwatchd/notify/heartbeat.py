"""Tells an outside service that the loop still ticks, so that something notices when the host dies."""

import logging
import math
import threading
import time
from collections import Counter

from tfwatchd.core.snapshot import Delivered
from tfwatchd.notify.post import post
from tfwatchd.notify.receiver import Receiver

log = logging.getLogger(__name__)

RETRY_SECONDS = 10


class Heartbeat:
    def __init__(self) -> None:
        self._outcomes = Counter(delivered=0, retried=0)
        self._problem = ""
        self._thread = threading.Thread()  # of the last beat
        self._sent = -math.inf

    def tick(self, url: str, seconds: float) -> None:
        due = time.monotonic() - self._sent >= (min(seconds, RETRY_SECONDS) if self._problem else seconds)
        if due and not self._thread.is_alive():
            self._sent = time.monotonic()
            self._thread = threading.Thread(target=self._send, args=(Receiver("heartbeat", url=url),), daemon=True)
            self._thread.start()

    def report(self) -> Delivered:
        return Delivered("heartbeat", "heartbeat", dict(self._outcomes), 0, self._problem)

    def _send(self, receiver: Receiver) -> None:
        answer = post(receiver.url, None, receiver.timeout_seconds)
        problem = "" if answer.delivered else receiver.redact(answer.text)
        if problem and not self._problem:
            log.warning("the heartbeat fails: %s", problem)
        self._outcomes["retried" if problem else "delivered"] += 1
        self._problem = problem
