"""What one receiver is owed, and which of it is due. It has no clock, thread or I/O of its own."""

import math
import random
from collections import deque
from collections.abc import Callable, Iterable
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, replace
from typing import Any

from tfwatchd.core.dicts import drop_oldest
from tfwatchd.core.incidents import Alert, Resolution
from tfwatchd.notify.cooldown import Cooldown
from tfwatchd.notify.kinds import KINDS, Kind
from tfwatchd.notify.notice import Notice
from tfwatchd.notify.receiver import Answer, Receiver

MAX_DELIVERIES = 2000
MAX_BATCH = 100
FIRST_RETRY_SECONDS = 1.0
MAX_RETRY_SECONDS = 60
HURRIED_RETRY_SECONDS = 2
MAX_RETRY_AFTER_SECONDS = 3600
GIVE_UP_SECONDS = 86400
REPEAT_RESOLVED_SECONDS = 300


@dataclass(frozen=True, slots=True)
class Delivery:
    """One incident's way to one receiver. This is what is stored."""

    notice: Notice
    told_wall_time: float | None = None  # when the last message about it went out
    resolved: bool = False  # whether that was its resolution

    @property
    def has_news(self) -> bool:
        return self.told_wall_time is None or (self.notice.ended_wall_time is not None and not self.resolved)

    def amended(self, **changes: Any) -> "Delivery":
        return replace(self, notice=replace(self.notice, **changes))

    @property
    def next_notice(self) -> Notice:
        """An alert is sent before its resolution, however late."""
        if self.told_wall_time is None:
            return replace(self.notice, ended_wall_time=None)
        return replace(self.notice, is_reminder=self.notice.ended_wall_time is None)


@dataclass
class _Wait:
    """In monotonic seconds."""

    since: float
    retry_at: float = 0
    delay_seconds: float = 0


# What a restart has kept need not wait for others of its kind.
_NO_WAIT = _Wait(-math.inf)


class Outbox:
    def __init__(self, receiver: Receiver, kept: Iterable[Delivery], store: Callable[[str, Delivery | None], None]):
        self.receiver = receiver
        self._store = store
        oldest_first = sorted(kept, key=lambda delivery: delivery.notice.started_wall_time)
        self.deliveries = {delivery.notice.id: delivery for delivery in oldest_first}
        self.muted: set[str] = set()  # silenced since they were told
        self.doubted: set[str] = set()  # no command is run for these now
        self.cooldown = Cooldown({}, lambda *_: None)
        self.group_seconds = 0.0
        self.more_may_fire = False
        self._waits: dict[str, _Wait] = {}
        self._paused_until = 0.0
        self._max_retry_seconds = MAX_RETRY_SECONDS
        self.inherited: dict[str, Notice] = {}  # by id: what other processes left unsent, kept after it is delivered
        self.owed_an_end = deque[str](maxlen=MAX_BATCH)  # the keys of jobs whose alerts got no resolution

    @property
    def kind(self) -> Kind:
        return KINDS[self.receiver.kind]

    @property
    def waiting(self) -> set[str]:
        return {key for key, delivery in self.deliveries.items() if delivery.has_news}

    def open_besides(self, ids: AbstractSet[str]) -> list[str]:
        """The ids of our other alerts that have not resolved."""
        others = self.deliveries.keys() - self.inherited.keys() - ids
        return [key for key in sorted(others) if not self.deliveries[key].notice.is_over]

    def inherit(self, delivery: Delivery, now: float) -> bool:
        """It is sent and then forgotten, since we cannot know when it resolves. False if we have that alert already."""
        notice = delivery.notice
        own = self.deliveries.keys() - self.inherited.keys()
        if any(_are_alike(notice, self.deliveries[key].notice) for key in own):
            return False
        drop_oldest(self.inherited, MAX_DELIVERIES)
        self.inherited[notice.id] = notice
        self.deliveries[notice.id] = delivery
        self._waits[notice.id] = _Wait(now)
        return True

    def has(self, notice: Notice) -> bool:
        return notice.id in self.deliveries or any(_are_alike(notice, other) for other in self.inherited.values())

    def hurry(self, now: float) -> None:
        """For a process that is about to end."""
        self.group_seconds = 0
        self._max_retry_seconds = HURRIED_RETRY_SECONDS
        for wait in self._waits.values():
            wait.retry_at = min(wait.retry_at, now + FIRST_RETRY_SECONDS)

    def add(self, notice: Notice, now: float) -> int:
        """Takes an alert or its resolution. Returns how many older ones had to make room."""
        if before := self.deliveries.get(notice.id):
            ended = before.amended(
                ended_wall_time=notice.ended_wall_time, action=notice.action, resolution=notice.resolution
            )
            if self.receiver.send_resolved and not self._wants_resolution(notice):
                self.owed_an_end.append(notice.about.job_key)
            # It is too late to run a command for an alert that has ended.
            is_owed = not self.kind.acts if before.told_wall_time is None else self._wants_resolution(notice)
            self._waits.setdefault(notice.id, _Wait(now))
            self._set(notice.id, ended if is_owed else None)
        elif notice.ended_wall_time is None:
            # A resolution that is repeated would end this one too.
            for key, other in list(self.deliveries.items()):
                if other.resolved and other.notice.labels == notice.labels:
                    self._set(key, None)
            self._waits.setdefault(notice.id, _Wait(now))
            self._set(notice.id, Delivery(notice))
        oldest = [key for key, delivery in self.deliveries.items() if delivery.notice.is_over]
        dropped = oldest[: max(0, len(self.deliveries) - MAX_DELIVERIES)]
        for key in dropped:
            self._set(key, None)
        return len(dropped)

    def refresh(self, firing: Iterable[Notice]) -> None:
        """The next message has the present text. That is not worth a write, since each tick gives it again."""
        for notice in firing:
            if kept := self.deliveries.get(notice.id):
                self.deliveries[notice.id] = kept.amended(
                    summary=notice.summary, evidence=notice.evidence, advice=notice.advice, action=notice.action
                )

    def due(self, now: float, wall_time: float) -> tuple[list[Notice], float]:
        """The next message, or how long until there may be one."""
        blocked = set()
        waits: dict[str, float] = {}  # in seconds, by id
        for delivery in list(self.deliveries.values()):
            labels = tuple(delivery.notice.labels.items())
            if labels not in blocked and not self._ends_quietly(delivery):
                waits[delivery.notice.id] = self._seconds_until(delivery, now, wall_time)
            if delivery.has_news:  # to a receiver the same labels are the same alert, whose story must stay in order
                blocked.add(labels)
        soonest = max(self._paused_until - now, min(waits.values(), default=math.inf))
        if soonest > 0:
            return [], soonest
        first = min((self.deliveries[key] for key, seconds in waits.items() if seconds <= 0), key=_urgency)
        del waits[first.notice.id]
        batch = [first.next_notice]
        if not self.kind.acts:
            for key, seconds in waits.items():
                other = self.deliveries[key]
                if _group(other) == _group(first) and (seconds <= 0 or self._may_come_along(other)):
                    batch.append(other.next_notice)
            del batch[MAX_BATCH:]
        if self.kind.threads and not first.notice.thread:
            batch = [replace(notice, thread=first.notice.id) for notice in batch]
            for notice in batch:
                self._set(notice.id, self.deliveries[notice.id].amended(thread=notice.thread))
        return batch, 0

    def answered(self, batch: list[Notice], answer: Answer, now: float, wall_time: float) -> str:
        """Returns the outcome."""
        asked = min(answer.retry_after_seconds, MAX_RETRY_AFTER_SECONDS)
        self._paused_until = now + max(asked, self.kind.spacing_seconds)
        first = self._waits.setdefault(batch[0].id, _Wait(now))
        if not answer.delivered and answer.retry and now - first.since < GIVE_UP_SECONDS:
            # Each message waits by itself, so that one which always fails holds up no other alert.
            delay = min(self._max_retry_seconds, 2 * first.delay_seconds or FIRST_RETRY_SECONDS)
            retry_at = now + delay * random.uniform(0.5, 1)
            for notice in batch:
                if notice.id in self.deliveries:
                    self._waits[notice.id] = _Wait(first.since, retry_at, delay)
            return "retried"
        for notice in batch:
            self._waits.pop(notice.id, None)
            if kept := self.deliveries.get(notice.id):
                told = Delivery(kept.notice, wall_time, notice.ended_wall_time is not None)
                self._set(notice.id, None if self._is_done(told, wall_time) else told)
        if not answer.delivered:
            return "dropped"
        for wait in self._waits.values():
            wait.retry_at = 0  # it is back
        return "delivered"

    def _set(self, key: str, delivery: Delivery | None) -> None:
        if delivery:
            self.deliveries[key] = delivery
        else:
            del self.deliveries[key]
            self._waits.pop(key, None)
        self._store(key, delivery)

    def _is_done(self, delivery: Delivery, wall_time: float) -> bool:
        if delivery.notice.id in self.inherited:
            return not (delivery.has_news and self._wants_resolution(delivery.notice))
        if (ended := delivery.notice.ended_wall_time) is None:
            return delivery.notice.account is not None
        repeats = self.kind.forgets and 0 <= wall_time - ended < REPEAT_RESOLVED_SECONDS
        return not self._wants_resolution(delivery.notice) or (delivery.resolved and not repeats)

    def _wants_resolution(self, notice: Notice) -> bool:
        """To a person it means that the job trains again."""
        return self.receiver.send_resolved and (
            notice.resolution is Resolution.RECOVERED or not self.kind.is_for_people
        )

    def _ends_quietly(self, delivery: Delivery) -> bool:
        """A page for several alerts is resolved with the last of them."""
        notice = delivery.notice
        if not notice.thread or delivery.next_notice.ended_wall_time is None:
            return False
        threads = [other.notice.thread for other in self.deliveries.values()]
        if threads.count(notice.thread) < 2:
            return False
        self._set(notice.id, None)
        return True

    def _may_come_along(self, delivery: Delivery) -> bool:
        return delivery.has_news and not self._waits.get(delivery.notice.id, _NO_WAIT).delay_seconds

    def _seconds_until(self, delivery: Delivery, now: float, wall_time: float) -> float:
        wait = self._waits.get(delivery.notice.id, _NO_WAIT)
        acts = self.kind.acts and not delivery.next_notice.is_over
        if acts and delivery.notice.id in self.muted | self.doubted:
            return math.inf
        if wait.delay_seconds:
            return wait.retry_at - now
        if delivery.told_wall_time is not None and not delivery.has_news:
            muted = delivery.notice.id in self.muted and not self.kind.forgets
            return math.inf if muted else self.receiver.remind_seconds - abs(wall_time - delivery.told_wall_time)
        if acts and (self.receiver.caution.delay_seconds or self.receiver.caution.cooldown_seconds):
            return self.cooldown.seconds_until(delivery.notice, self.receiver.caution, wall_time)
        if self.kind.acts or self.kind.forgets or delivery.notice.account:
            return 0
        more = self.more_may_fire if delivery.told_wall_time is None else self._same_trouble_fires(delivery)
        return wait.since + self.group_seconds - now if more else 0

    def _same_trouble_fires(self, delivery: Delivery) -> bool:
        trouble = _trouble(delivery)
        return any(
            other.notice.ended_wall_time is None and _trouble(other) == trouble for other in self.deliveries.values()
        )


def _are_alike(one: Notice, other: Notice) -> bool:
    """A daemon and `exec` give the same death an id each."""
    are_deaths = one.labels["alertname"] == other.labels["alertname"] == Alert.DIED
    return one.id == other.id or (are_deaths and one.about.wrapper_key == other.about.wrapper_key != "")


def _trouble(delivery: Delivery) -> tuple[str, str]:
    return delivery.notice.labels["alertname"], delivery.notice.labels["cause"]


def _group(delivery: Delivery) -> tuple[object, ...]:
    notice = delivery.next_notice
    return *_trouble(delivery), notice.status, notice.is_reminder, notice.thread


def _urgency(delivery: Delivery) -> tuple[bool, float, bool]:
    """News first, in the order in which it happened."""
    notice = delivery.next_notice
    return not delivery.has_news, notice.ended_wall_time or notice.started_wall_time, notice.ended_wall_time is None
