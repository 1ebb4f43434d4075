"""Works one receiver's outbox off, on a thread of its own."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os.path import basename
from typing import Protocol

from tfwatchd.notify import kinds
from tfwatchd.notify.cooldown import Cooldown, Runs
from tfwatchd.notify.notice import Notice
from tfwatchd.notify.outbox import Delivery, Outbox
from tfwatchd.notify.receiver import Answer, Receiver
from tfwatchd.notify.unsent import Unsent
from tfwatchd.store import codec
from tfwatchd.store.writer import StateWriter

log = logging.getLogger(__name__)

MAX_WAIT_SECONDS = 60
# What other processes left unsent must not hold up the end of every job while a receiver is down.
INHERITED_SECONDS = 3


class Actions(Protocol):
    """Is told what commands do, and what has arrived."""

    def will_act(self, notice: Notice, seconds: float) -> None: ...

    def note_action(self, incident_id: str, text: str) -> None: ...

    def note_delivery(self, receiver: Receiver, notice: Notice) -> None: ...


class Channel:
    def __init__(self, receiver: Receiver, writer: StateWriter, kept: Iterable[Delivery], actions: Actions) -> None:
        self.outcomes = Counter(delivered=0, retried=0, dropped=0)
        self.problem = ""
        self._key = receiver.key
        self._writer = writer
        self._outbox = Outbox(receiver, kept, self._store)
        stored_runs = writer.notes(f"runs of {self._key}", Runs)
        by_job = {key.partition("/")[2]: runs for key, runs in stored_runs.items()}
        self._outbox.cooldown = Cooldown(by_job, self._store_runs)
        self._actions = actions
        self._changed = threading.Condition()
        self._stopped: float | None = None  # in monotonic seconds
        self._retry_seconds = 0.0  # after that
        self._unsent = Unsent(writer.folder, receiver, self._inherit)
        self._unsent.start()
        self._thread = threading.Thread(target=self._serve, name="receiver", daemon=True)
        self._thread.start()

    @contextmanager
    def outbox(self) -> Iterator[Outbox]:
        with self._changed:
            yield self._outbox
            self._changed.notify()

    @property
    def is_stored(self) -> bool:
        """Whether a later process can send what waits here."""
        if self._writer.is_guest:
            return not (self._unsent.has_failed or self._outbox.kind.acts)
        return not self._writer.problem

    def configure(self, receiver: Receiver, group_seconds: float) -> None:
        with self.outbox() as outbox:
            outbox.receiver = receiver
            outbox.group_seconds = group_seconds
        self._unsent.receiver = receiver

    def abandon(self) -> list[Delivery]:
        """For a receiver that has left the settings. Returns what its outbox held."""
        with self.outbox() as outbox:
            deliveries = list(outbox.deliveries.values())
            outbox.deliveries = {}
        self.stop(retry_seconds=0)
        self._unsent.close()
        return deliveries

    def stop(self, retry_seconds: float) -> None:
        """What waits is still tried for that long."""
        self._unsent.settle()
        with self.outbox() as outbox:
            self._stopped = time.monotonic()
            self._retry_seconds = retry_seconds
            outbox.hurry(self._stopped)

    def join(self, deadline: float) -> None:
        self._thread.join(max(0, deadline - time.monotonic()))
        self._unsent.settle()

    def _inherit(self, delivery: Delivery) -> None:
        with self.outbox() as outbox:
            if not outbox.inherit(delivery, time.monotonic()):
                self._unsent.remove(delivery.notice.id)

    def _store(self, incident_id: str, delivery: Delivery | None) -> None:
        if not (self._writer.is_guest or incident_id in self._outbox.inherited):
            row = (self._key, codec.encode(delivery)) if delivery else None
            self._writer.put("outbox", f"{incident_id}/{self._key}", row)
        elif delivery and delivery.has_news and not self._outbox.kind.acts:  # run later, it could hit the next job
            self._unsent.put(delivery)
        else:
            self._unsent.remove(incident_id)

    def _store_runs(self, job: str, runs: Runs | None) -> None:
        self._writer.put("notes", f"{self._key}/{job}", (f"runs of {self._key}", codec.encode(runs)) if runs else None)

    def _act(self, receiver: Receiver, notice: Notice) -> Answer:
        cooldown = self._outbox.cooldown
        called = f"The command {receiver.name if receiver.is_named else basename(receiver.command[0])}"
        if refusal := cooldown.refusal(notice, receiver.caution, time.time()):
            answer = Answer(refusal, delivered=True)
            result = f"{called} was not run: {refusal}."
        elif receiver.caution.dry_run:
            answer = Answer("a dry run", delivered=True)
            result = f"{called} would have been run, but for dry_run."
        else:
            self._actions.will_act(notice, receiver.timeout_seconds)
            answer = kinds.send(receiver, [notice])
            result = f"{called} was run: {answer.text.rstrip('.')}."
        if not (refusal or answer.retry):
            with self._changed:
                cooldown.note(notice, time.time())
        log.info("%s (incident %s)", result, notice.id)
        self._actions.note_action(notice.id, result)
        return answer

    def _serve(self) -> None:
        while batch := self._next():
            self._writer.settle()  # or a kill could leave the receiver with an alert that nobody will resolve
            self._unsent.settle()
            receiver = self._outbox.receiver
            try:
                acts = self._outbox.kind.acts and not batch[0].is_over
                answer = self._act(receiver, batch[0]) if acts else kinds.send(receiver, batch)
            except Exception as error:  # its text could hold the URL
                answer = Answer(f"a bug in tfwatchd: {type(error).__name__}", retry=True)
            if answer.delivered:
                for notice in batch:
                    self._actions.note_delivery(receiver, notice)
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
                if batch or not self._can_wait(seconds):
                    return batch
                self._changed.wait(min(seconds, MAX_WAIT_SECONDS))

    def _can_wait(self, seconds: float) -> bool:
        if self._stopped is None:
            return True
        waiting = self._outbox.waiting
        patience = self._retry_seconds if waiting - self._outbox.inherited.keys() else INHERITED_SECONDS
        return bool(waiting) and time.monotonic() + seconds < self._stopped + patience
