"""Hands each alert to the receivers that it is for, unless it is silenced."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from tfwatchd.core.incidents import Resolution
from tfwatchd.core.silences import Silence
from tfwatchd.core.snapshot import Delivered
from tfwatchd.notify.channel import Actions, Channel
from tfwatchd.notify.notice import Notice
from tfwatchd.notify.outbox import Delivery, Outbox
from tfwatchd.notify.receiver import Match, Receiver
from tfwatchd.store import codec
from tfwatchd.store.writer import StateWriter

log = logging.getLogger(__name__)


class Standing(NamedTuple):
    """What bears on the alerts that fire, by their ids."""

    causes: Mapping[str, str]  # as they are now; a label keeps the first
    unsure: set[str]  # not to be sent anew, nor acted on
    old: set[str]  # not to be sent anew, but a command that awaits its delay still runs
    silenced: set[str]
    recovering: set[str]
    more_may_fire: bool  # for other jobs


def _stored_deliveries(writer: StateWriter, receivers: Sequence[Receiver]) -> dict[str, list[Delivery]]:
    """By their receivers' keys. Those that format 1 stored under another key are moved."""
    new_keys = {receiver.key_with_filter: receiver.key for receiver in receivers}
    found = defaultdict(list)
    with writer.transaction():
        for row_key, stored_key, body in writer.kept.outbox:
            key = new_keys.get(stored_key, stored_key)
            for delivery in codec.readable(Delivery, [body]):
                found[key].append(delivery)
                if key != stored_key:
                    writer.put("outbox", row_key, None)
                    writer.put("outbox", f"{delivery.notice.id}/{key}", (key, body))
    return found


class Router:
    def __init__(
        self,
        writer: StateWriter,
        receivers: Sequence[Receiver],
        actions: Actions,
        exec_sends: Callable[[Notice, str], bool],
    ) -> None:
        """`exec_sends` says whether an alert is left to `tfwatchd exec`, for the receiver with a given mark."""
        self._writer = writer
        self._actions = actions
        self._exec_sends = exec_sends
        self._silences: Sequence[Match] = ()
        stored = _stored_deliveries(writer, receivers)
        self._channels = {
            receiver.key: Channel(receiver, writer, stored.pop(receiver.key, ()), actions) for receiver in receivers
        }
        for key, deliveries in stored.items():
            self._discard(key, deliveries)

    def configure(self, receivers: Sequence[Receiver], silences: Sequence[Match], group_seconds: float) -> None:
        channels = {}
        for receiver in receivers:
            channel = self._channels.get(receiver.key) or Channel(receiver, self._writer, (), self._actions)
            channel.configure(receiver, group_seconds)
            channels[receiver.key] = channel
        for key in self._channels.keys() - channels.keys():
            self._discard(key, self._channels[key].abandon())
        self._channels = channels
        self._silences = silences

    def _discard(self, key: str, deliveries: Collection[Delivery]) -> None:
        if waiting := sum(delivery.has_news for delivery in deliveries):
            log.warning("%d alerts were waiting for a receiver that the settings no longer have", waiting)
        for delivery in deliveries:
            self._writer.put("outbox", f"{delivery.notice.id}/{key}", None)

    def route(self, ended: Sequence[Notice], firing: Sequence[Notice], standing: Standing) -> None:
        """Called each tick with all that fire, so that a new receiver or the end of a silence brings them out."""
        now = time.monotonic()
        wall_time = time.time()
        silenced = standing.silenced | {
            notice.id for notice in firing if any(silence.fits(notice.labels, wall_time) for silence in self._silences)
        }
        held_back = silenced | standing.unsure | standing.old
        known = {notice.id for notice in (*ended, *firing)}
        for channel in self._channels.values():
            with channel.outbox() as outbox:
                takes = outbox.receiver.takes
                taken_no_more = {
                    notice.id
                    for notice in firing
                    if not takes({**notice.labels, "cause": standing.causes[notice.id]}, wall_time)
                }
                outbox.doubted = standing.recovering | standing.unsure | taken_no_more
                outbox.muted = silenced
                outbox.more_may_fire = standing.more_may_fire
                # An incident that was lost with a damaged state must not stay open at its receiver.
                lost = [
                    Notice(key, {}, "", "", "", 0, wall_time, resolution=Resolution.UNKNOWN)
                    for key in outbox.open_besides(known)
                ]
                new = [
                    notice
                    for notice in firing
                    if notice.id not in held_back and takes(notice.labels, wall_time) and self._is_owed(outbox, notice)
                ]
                outbox.refresh(firing)
                for notice in (*lost, *ended, *new):
                    channel.outcomes["dropped"] += outbox.add(notice, now)

    def tell(self, account: Notice, alert: Notice | None, of_users: Sequence[Silence]) -> None:
        """`alert` says the same to a person. Whoever has an alert that its job's end left open is told too."""
        silences = [silence for silence in self._silences if silence.fits(account.labels, time.time())]
        is_named = any("alertname" in silence.patterns for silence in silences)
        job = account.about.job_key, account.labels["run"], account.labels["user"]
        is_silenced = silences or any(silence.holds_for(*job) for silence in of_users)
        for channel in self._channels.values():
            with channel.outbox() as outbox:
                is_wanted = outbox.receiver.takes_account(account.labels) or account.about.job_key in outbox.owed_an_end
                is_spared = outbox.kind.is_for_people and (is_silenced or (alert and outbox.has(alert)))
                if is_wanted and not (is_named or is_spared) and self._is_owed(outbox, account):
                    channel.outcomes["dropped"] += outbox.add(account, time.monotonic())

    def _is_owed(self, outbox: Outbox, notice: Notice) -> bool:
        return not (outbox.has(notice) or self._exec_sends(notice, outbox.receiver.mark))

    def report(self) -> list[Delivered]:
        found = []
        for channel in list(self._channels.values()):
            with channel.outbox() as outbox:
                waiting = len(outbox.waiting)
                receiver = outbox.receiver
                found.append(Delivered(receiver.name, receiver.kind, dict(channel.outcomes), waiting, channel.problem))
        return found

    def close(self, retry_seconds: float, wait_seconds: float) -> list[Receiver]:
        """No request begins after the first time, or is waited for after the second. Returns who is owed nothing."""
        deadline = time.monotonic() + wait_seconds
        for channel in self._channels.values():
            channel.stop(retry_seconds)
        served = []
        for channel in self._channels.values():
            channel.join(deadline)
            with channel.outbox() as outbox:
                if not outbox.waiting - outbox.inherited.keys():
                    served.append(outbox.receiver)
                if count := len(outbox.waiting):
                    fate = "the next tfwatchd with this receiver sends them" if channel.is_stored else "they are lost"
                    log.warning("stopping with %d alerts not delivered to %s; %s", count, outbox.receiver.name, fate)
        return served
