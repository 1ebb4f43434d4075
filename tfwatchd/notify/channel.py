"""Works one receiver's outbox off, on a thread of its own."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tfwatchd.notify import kinds
from tfwatchd.notify.notice import Notice
from tfwatchd.notify.outbox import Delivery, Outbox
from tfwatchd.notify.receiver import Answer, Receiver
from tfwatchd.store import codec
from tfwatchd.store.keeper import Keeper

log = logging.getLogger(__name__)

MAX_WAIT_SECONDS = 60


class Channel:
    def __init__(self, receiver: Receiver, keeper: Keeper, kept: Iterable[Delivery]) -> None:
        self.outcomes = Counter(delivered=0, retried=0, dropped=0)
        self.problem = ""
        self._key, self._keeper = receiver.key, keeper
        self._outbox = Outbox(receiver, kept, self._store)
        self._changed = threading.Condition()
        self._stopping = False
        self._thread = threading.Thread(target=self._serve, name="receiver", daemon=True)
        self._thread.start()

    @contextmanager
    def outbox(self) -> Iterator[Outbox]:
        with self._changed:
            yield self._outbox
            self._changed.notify()

    def stop(self) -> None:
        """What is due is still tried once."""
        with self.outbox() as outbox:
            self._stopping, outbox.group_seconds = True, 0

    def join(self, deadline: float) -> None:
        self._thread.join(max(0, deadline - time.monotonic()))

    def _store(self, incident_id: str, delivery: Delivery | None) -> None:
        row = (self._key, codec.encode(delivery)) if delivery else None
        self._keeper.put("outbox", f"{incident_id}/{self._key}", row)

    def _serve(self) -> None:
        while batch := self._next():
            self._keeper.settle()  # or a kill could leave the receiver with an alert that nobody will resolve
            receiver = self._outbox.receiver
            try:
                answer = kinds.send(receiver, batch)
            except Exception as error:  # its text could hold the URL
                answer = Answer(f"a bug in tfwatchd: {type(error).__name__}", retry=True)
            with self._changed:
                outcome = self._outbox.answered(batch, answer, time.monotonic(), time.time())
            self.outcomes[outcome] += 1
            if outcome == "dropped":
                log.error("gave up on a message to %s: %s", receiver.name, answer.text)
            elif outcome == "retried" and not self.problem:
                log.warning("cannot deliver to %s: %s; trying again until it arrives", receiver.name, answer.text)
            elif outcome == "delivered" and self.problem:
                log.info("%s takes alerts again", receiver.name)
            self.problem = "" if answer.delivered else answer.text

    def _next(self) -> list[Notice]:
        with self._changed:
            while True:
                batch, seconds = self._outbox.due(time.monotonic(), time.time())
                if batch or self._stopping:
                    return batch
                self._changed.wait(min(seconds, MAX_WAIT_SECONDS))
