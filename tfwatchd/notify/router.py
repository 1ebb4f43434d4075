"""Hands each alert to the receivers that it is for, unless it is silenced."""

import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tfwatchd.core.snapshot import Delivered
from tfwatchd.notify.channel import Actions, Channel
from tfwatchd.notify.notice import Notice
from tfwatchd.notify.outbox import Delivery
from tfwatchd.notify.receiver import Match, Receiver
from tfwatchd.store import codec
from tfwatchd.store.codec import Unreadable
from tfwatchd.store.writer import StateWriter

log = logging.getLogger(__name__)


class Standing(NamedTuple):
    """What bears on the alerts that fire, by their ids."""

    causes: Mapping[str, str]  # as they are now; a label keeps the first
    unsure: frozenset[str] = frozenset()  # not to be sent anew, nor acted on
    old: frozenset[str] = frozenset()  # not to be sent anew, but a command that awaits its delay still runs
    silenced: frozenset[str] = frozenset()
    recovering: frozenset[str] = frozenset()
    more_may_fire: bool = False  # for other jobs


class Router:
    def __init__(self, writer: StateWriter, actions: Actions, exec_sends: Callable[[Notice, str], bool]) -> None:
        """`exec_sends` says whether an alert is left to `tfwatchd exec`, for the receiver with a given mark."""
        self._writer = writer
        self._actions = actions
        self._exec_sends = exec_sends
        self._channels: dict[str, Channel] = {}
        self._silences: Sequence[Match] = ()
        self._kept: dict[str, list[Delivery]] = defaultdict(list)
        for _, receiver, body in writer.kept.outbox:
            with contextlib.suppress(Unreadable):
                self._kept[receiver].append(codec.decode(Delivery, body))

    def configure(self, receivers: Sequence[Receiver], silences: Sequence[Match], group_seconds: float) -> None:
        channels = {}
        for receiver in receivers:
            key, old_key = receiver.key, receiver.key_with_filter
            for each in self._kept.pop(old_key, ()) if old_key != key else ():
                with self._writer.transaction():
                    self._writer.put("outbox", f"{each.notice.id}/{old_key}", None)
                    self._writer.put("outbox", f"{each.notice.id}/{key}", (key, codec.encode(each)))
                self._kept[key].append(each)
            channels[key] = self._channels.get(key) or Channel(
                receiver, self._writer, self._kept.pop(key, ()), self._actions
            )
            with channels[key].outbox() as outbox:
                outbox.receiver, outbox.group_seconds = receiver, group_seconds
            channels[key].unsent.receiver = receiver
        for key in self._channels.keys() - channels.keys():
            with self._channels[key].outbox() as outbox:
                self._kept[key], outbox.deliveries = list(outbox.deliveries.values()), {}
            self._channels[key].stop(retry_seconds=0)
            self._channels[key].unsent.close()
        self._channels, self._silences = channels, silences
        for key, deliveries in self._kept.items():
            if waiting := sum(each.has_news for each in deliveries):
                log.warning("%d alerts were waiting for a receiver that the settings no longer have", waiting)
            for each in deliveries:
                self._writer.put("outbox", f"{each.notice.id}/{key}", None)
        self._kept.clear()

    def route(self, ended: Sequence[Notice], firing: Sequence[Notice], standing: Standing) -> None:
        """Called each tick with all that fire, so that a new receiver or the end of a silence brings them out."""
        now, wall_time = time.monotonic(), time.time()
        silenced = frozenset(n.id for n in firing if any(each.fits(n.labels, wall_time) for each in self._silences))
        silenced, unsure = silenced | standing.silenced, standing.unsure
        known = {notice.id for notice in (*ended, *firing)}
        for channel in self._channels.values():
            with channel.outbox() as outbox:
                outbox.muted, outbox.more_may_fire = silenced, standing.more_may_fire
                fits = outbox.receiver.takes
                outbox.doubted = (
                    standing.recovering
                    | unsure
                    | {
                        each.id
                        for each in firing
                        if not fits({**each.labels, "cause": standing.causes[each.id]}, wall_time)
                    }
                )
                # An incident that was lost with a damaged state must not stay open at its receiver.
                lost = [
                    Notice(key, {}, "", "", "", 0, wall_time)
                    for key, each in outbox.deliveries.items()
                    if each.notice.ended_wall_time is None
                    and not (key in known or key in outbox.inherited or each.notice.account)
                ]
                new = [
                    notice
                    for notice in firing
                    if not (outbox.has(notice) or notice.id in silenced or notice.id in unsure)
                    and notice.id not in standing.old
                    and fits(notice.labels, wall_time)
                    and not self._exec_sends(notice, outbox.receiver.mark)
                ]
                outbox.refresh(firing)
                channel.outcomes["dropped"] += sum(outbox.add(notice, now) for notice in (*lost, *ended, *new))

    def tell(self, account: Notice) -> None:
        for channel in self._channels.values():
            with channel.outbox() as outbox:
                patterns = outbox.receiver.match.patterns
                of_jobs = Match({name: each for name, each in patterns.items() if name in ("run", "user")})
                if (
                    outbox.receiver.accounts
                    and of_jobs.fits(account.labels, 0)
                    and not outbox.has(account)
                    and not self._exec_sends(account, outbox.receiver.mark)
                ):
                    channel.outcomes["dropped"] += outbox.add(account, time.monotonic())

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
