"""All that follows from a tick, off the loop: it is recorded and stored, and its alerts go to their receivers."""

import logging
import math
import os
import queue
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tfwatchd import bugs
from tfwatchd.core import restore
from tfwatchd.core.accounts.account import Account
from tfwatchd.core.errors import BadSettings, Failed
from tfwatchd.core.frame import Exit, Reason
from tfwatchd.core.incidents import Alert, Incident
from tfwatchd.core.judge.verdict import Phase
from tfwatchd.core.snapshot import Outputs, Snapshot
from tfwatchd.core.state import State
from tfwatchd.core.text import clean
from tfwatchd.daemon import access, privacy
from tfwatchd.daemon.execs import Execs
from tfwatchd.daemon.last_messages import Ended, LastMessages, Message
from tfwatchd.daemon.settings import Settings
from tfwatchd.daemon.silences import Silences
from tfwatchd.notify import notice
from tfwatchd.notify.heartbeat import Heartbeat
from tfwatchd.notify.notice import Notice
from tfwatchd.notify.receiver import Receiver
from tfwatchd.notify.router import Router, Standing
from tfwatchd.sources.jobs import receipts
from tfwatchd.sources.linux import kernel
from tfwatchd.sources.linux.processes import is_alive
from tfwatchd.store import states
from tfwatchd.store.accounts import AccountStore
from tfwatchd.store.codec import TooNew, Unreadable
from tfwatchd.store.recorder import Recorder
from tfwatchd.store.writer import InUse, StateWriter
from tfwatchd.views import verdicts

log = logging.getLogger(__name__)

MAX_WAITING_TICKS = 200
FLUSH_SECONDS = 3
# A daemon soon starts again, but the next `exec` may be days away.
GUEST_RETRY_SECONDS = 27
# A scheduler gives a job 30 s between SIGTERM and SIGKILL.
ACTION_SECONDS = 60


class Tick(NamedTuple):
    before: State
    after: State
    snapshot: Snapshot
    transitions: list[Incident]
    settings: Settings
    details: Mapping[str, str]  # of its new incidents by their ids, and of the jobs that have ended by their keys


class _Action(NamedTuple):
    until_monotonic_seconds: float
    was_stalled: bool


class Journal:
    def __init__(self, settings: Settings, url: str, is_guest: bool = False, stores_accounts: bool = True) -> None:
        if os.path.exists(settings.state_dir) and not os.path.isdir(settings.state_dir):
            raise BadSettings(f"cannot keep state in {settings.state_dir}: it is not a directory")
        try:
            self.writer = StateWriter(settings.state_dir, settings.recordings_bytes, is_guest)
        except InUse:
            remedy = "stop it, or pass another --state-dir"
            raise Failed(f"another tfwatchd uses the state directory {settings.state_dir}; {remedy}") from None
        except TooNew as error:
            raise Failed(f"{error}, or pass another --state-dir") from None
        self._url = url
        self.listens_outside = False
        self._settings = settings
        self.receipts: Mapping[str, int] = {}  # a guest's, by its receivers' marks
        self._execs = Execs()
        self._recorder = Recorder(self.writer)
        self._heartbeat = Heartbeat()
        self.silences = Silences(self.writer)
        self._accounts = AccountStore(self.writer, stores_accounts)
        self._last_messages = LastMessages(clean(os.uname().nodename), is_guest)
        self._acted_on: dict[str, _Action] = {}  # by job key
        self._work: queue.Queue[Callable[[], None] | None] = queue.Queue(MAX_WAITING_TICKS)
        self._router = Router(self.writer, settings.receivers, self, self._exec_sends)
        self._router.configure(settings.receivers, settings.silences, settings.group_seconds)
        self.state = State()
        still_open = [record.incident for record in self.writer.kept.open_records]
        with bugs.contained("the stored state"):
            self.state = restore.resume(self._stored_state(), still_open, time.monotonic(), is_alive, settings.watches)
        # A death from before this start is old news to a receiver that did not hear of it then.
        self._old_deaths = {
            incident.id for incident in self.state.incidents.values() if incident.finding.alert is Alert.DIED
        }
        self._thread = threading.Thread(target=self._serve, name="journal", daemon=True)
        self._thread.start()

    def add(self, tick: Tick) -> None:
        self._work.put(partial(self._note, tick))

    def add_account(self, account: Account, detail: str) -> None:
        """Of a command that has ended, and that the rules did not know as a job."""
        self._work.put(partial(self._accounts.add_ended, [account]))
        self._work.put(partial(self._last_messages.add, Ended(account, detail)))

    def detail_of(self, incident: Incident) -> str:
        return self._recorder.detail_of(incident)

    def actions_of(self, incident: Incident) -> tuple[str, ...]:
        return self._recorder.actions_of(incident)

    def note_action(self, incident_id: str, text: str) -> None:
        self._work.put(partial(self._recorder.note_action, incident_id, text))

    def note_restart(self, restarts: int) -> None:
        self._work.put(partial(self._last_messages.note_restart, self.accounts, restarts))

    def note_delivery(self, receiver: Receiver, notice: Notice) -> None:
        if receiver.mark in self.receipts and notice.labels["alertname"] == Alert.DIED:
            receipts.sign(self.receipts[receiver.mark], notice.started_wall_time)

    def will_act(self, notice: Notice, seconds: float) -> None:
        now = time.monotonic()
        is_stalled = notice.labels["alertname"] == Alert.STALLED
        recent = {key: action for key, action in self._acted_on.items() if action.until_monotonic_seconds > now}
        self._acted_on = recent | {notice.about.job_key: _Action(now + seconds + ACTION_SECONDS, is_stalled)}

    def has_ended(self, ended: Exit) -> bool:
        """Whether a command of ours did. One may only send a message, so a job that ran and then raised has crashed."""
        until, was_stalled = self._acted_on.get(ended.job_key, (0, False))
        has_crashed = ended.reason and not (was_stalled and ended.reason.label is Reason.EXCEPTION)
        return time.monotonic() < until and not has_crashed

    @property
    def accounts(self) -> Sequence[Account]:
        """For a guest, of all the jobs that it saw end."""
        return self._accounts.ended

    def report(self) -> Outputs:
        heartbeat = [self._heartbeat.report()] if self._settings.heartbeat else []
        return Outputs(
            (*self._router.report(), *heartbeat),
            self.writer.problem,
            silences=self.silences.active(),
            ended=self._accounts.lately_ended(time.time()),
        )

    def close(self) -> list[Receiver]:
        """Returns the receivers that are owed nothing."""
        self._work.put(self._close)
        self._work.put(None)
        self._thread.join(2 * FLUSH_SECONDS)
        retry_seconds = GUEST_RETRY_SECONDS if self.writer.is_guest else 0
        served = self._router.close(retry_seconds, retry_seconds + FLUSH_SECONDS)
        self.writer.settle()
        return served

    def _exec_sends(self, notice: Notice, mark: str) -> bool:
        return not self.writer.is_guest and self._execs.sends(notice, mark)

    def _close(self) -> None:
        self._recorder.close()
        self._accounts.close()
        for message in self._last_messages.take((), {}, math.inf):
            self._router.tell(*message, self.silences.active())
        if self.writer.is_guest:
            self._recorder.end_all(time.time())

    def _stored_state(self) -> State:
        kept = self.writer.kept
        try:
            state = states.unpack(kept.state) if kept.state else State()
        except Unreadable as error:
            log.error("the stored baselines cannot be read, and are learned anew: %s", error)
            return State()
        return state if kept.boot_id == kernel.boot_id() else restore.after_a_reboot(state)

    def _serve(self) -> None:
        while work := self._work.get():
            with bugs.contained("storing or sending a tick"):
                work()

    def _note(self, tick: Tick) -> None:
        settings = tick.settings
        snapshot = tick.snapshot
        if settings is not self._settings:
            self._settings = settings
            self.writer.recordings.capacity_bytes = settings.recordings_bytes
            self._router.configure(settings.receivers, settings.silences, settings.group_seconds)
        if settings.heartbeat:
            self._heartbeat.tick(settings.heartbeat, settings.heartbeat_seconds)
        if not self.writer.is_guest:
            self._execs.follow(snapshot, [receiver.mark for receiver in settings.receivers])
        ended = [self._notice(incident, tick) for incident in tick.transitions if incident.status == "resolved"]
        firing = {incident.id: self._notice(incident, tick) for incident in snapshot.incidents}
        standing = self._standing(tick)
        with self.writer.transaction():
            messages = []
            with bugs.contained("the accounts"):
                messages = self._end_accounts(tick, ended, firing)
            firing |= {alert.id: alert for _, alert in messages if alert}
            self._router.route(ended, list(firing.values()), standing)
            for message in messages:
                self._router.tell(*message, self.silences.active())
            self._recorder.add(
                tick.before, snapshot.frame, settings.thresholds, tick.after, tick.transitions, tick.details
            )

    def _end_accounts(self, tick: Tick, ended: Sequence[Notice], firing: Mapping[str, Notice]) -> list[Message]:
        for account, exec_receivers in self._accounts.add(tick.snapshot, tick.settings.interval):
            detail = privacy.for_sending(tick.details.get(account.job_key, ""), account.user, tick.settings)
            self._last_messages.add(Ended(account, detail, exec_receivers))
        opened = [firing[incident.id] for incident in tick.transitions if incident.id in firing]
        actions = {alert.about.job_key: alert.action for alert in ended}
        return self._last_messages.take(opened, actions, tick.snapshot.frame.wall_time)

    def _notice(self, incident: Incident, tick: Tick) -> Notice:
        detail = tick.details.get(incident.id) or self.detail_of(incident)
        shown = privacy.for_sending(detail, incident.user, tick.settings)
        made = notice.of(incident, tick.settings.external_url or self._url, shown, self.actions_of(incident))
        return replace(made, is_url_private=access.is_url_private(tick.settings, self.listens_outside))

    def _standing(self, tick: Tick) -> Standing:
        silences = self.silences.active()
        training = {
            job.reading.key for job in tick.snapshot.jobs if job.verdict.alert and job.verdict.phase is Phase.TRAINING
        }
        causes = {}
        unseen = set()
        silenced = set()
        recovering = set()
        for incident in tick.snapshot.incidents:
            causes[incident.id] = incident.current.cause
            if incident.finding.subject in tick.after.unseen_since_restart:
                unseen.add(incident.id)
            if verdicts.is_silenced(incident, silences):
                silenced.add(incident.id)
            if incident.finding.subject in training:
                recovering.add(incident.id)
        return Standing(
            causes=causes,
            unsure=unseen - {incident.id for incident in tick.transitions},
            old=self._old_deaths,
            silenced=silenced,
            recovering=recovering,
            more_may_fire=tick.snapshot.more_may_fire,
        )
