"""All that follows from a tick, off the loop: it is recorded and stored, and its alerts go to their receivers."""

import logging
import os
import queue
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from tfwatchd import bugs
from tfwatchd.core import restore
from tfwatchd.core.engine import State
from tfwatchd.core.errors import BadSettings, Failed
from tfwatchd.core.frame import JobReading
from tfwatchd.core.incidents import Alert, Incident
from tfwatchd.core.snapshot import Outputs, Snapshot
from tfwatchd.daemon.settings import Settings
from tfwatchd.notify import notice
from tfwatchd.notify.heartbeat import Heartbeat
from tfwatchd.notify.router import Router
from tfwatchd.sources.linux import kernel, processes
from tfwatchd.store import states
from tfwatchd.store.codec import TooNew, Unreadable
from tfwatchd.store.keeper import InUse, Keeper
from tfwatchd.store.recorder import Recorder

log = logging.getLogger(__name__)

MAX_WAITING_TICKS = 200
FLUSH_SECONDS = 3


class Tick(NamedTuple):
    before: State
    after: State
    snapshot: Snapshot
    transitions: list[Incident]
    settings: Settings
    details: Mapping[str, str]  # of its new incidents, by their ids


def _lives(job: JobReading) -> bool:
    return (stat := processes.read_stat(job.pid)) is not None and stat.key == job.key and not stat.ended


class Journal:
    def __init__(self, settings: Settings, url: str) -> None:
        if os.path.exists(settings.state_dir) and not os.path.isdir(settings.state_dir):
            raise BadSettings(f"cannot keep state in {settings.state_dir}: it is not a directory")
        try:
            self.keeper = Keeper(settings.state_dir, settings.recordings_bytes)
        except InUse:
            remedy = "stop it, or pass another --state-dir"
            raise Failed(f"another tfwatchd uses the state directory {settings.state_dir}; {remedy}") from None
        except TooNew as error:
            raise Failed(f"{error}, or pass another --state-dir") from None
        self._url, self._settings = url, settings
        self._recorder, self._router = Recorder(self.keeper), Router(self.keeper)
        self._heartbeat = Heartbeat()
        self._router.configure(settings.receivers, settings.silences, settings.group_seconds)
        self.state, still_open = State(), [each.incident for each in self.keeper.kept.open_records]
        with bugs.contained("the stored state"):
            self.state = restore.resume(self._stored_state(), still_open, time.monotonic(), _lives, settings.watches)
        # A death from before this start is old news to a receiver that did not hear of it then.
        self._old_deaths = {each.id for each in self.state.incidents.values() if each.finding.alert is Alert.DIED}
        self._work: queue.Queue[Callable[[], None] | None] = queue.Queue(MAX_WAITING_TICKS)
        self._thread = threading.Thread(target=self._serve, name="journal", daemon=True)
        self._thread.start()

    def add(self, tick: Tick) -> None:
        self._work.put(partial(self._note, tick))

    def detail_of(self, incident: Incident) -> str:
        return self._recorder.detail_of(incident)

    def report(self) -> Outputs:
        heartbeat = [self._heartbeat.report()] if self._settings.heartbeat else []
        return Outputs((*self._router.report(), *heartbeat), self.keeper.problem)

    def close(self) -> None:
        self._work.put(self._recorder.close)
        self._work.put(None)
        self._thread.join(2 * FLUSH_SECONDS)
        self._router.close(time.monotonic() + FLUSH_SECONDS)
        self.keeper.settle()

    def _stored_state(self) -> State:
        kept = self.keeper.kept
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
        before, after, snapshot, transitions, settings, details = tick
        if settings is not self._settings:
            self._settings, self.keeper.shelf.capacity_bytes = settings, settings.recordings_bytes
            self._router.configure(settings.receivers, settings.silences, settings.group_seconds)
        if settings.heartbeat:
            self._heartbeat.tick(settings.heartbeat, settings.heartbeat_seconds)
        url = settings.external_url or self._url
        ended = [notice.of(each, url) for each in transitions if each.status == "resolved"]
        firing = [
            notice.of(each, url, details.get(each.id) or self._recorder.detail_of(each)) for each in snapshot.incidents
        ]
        unsure = {each.id for each in snapshot.incidents if each.finding.subject in after.awaited}
        unsure -= {each.id for each in transitions}
        with self.keeper.transaction():
            self._router.route(ended, firing, unsure | self._old_deaths, snapshot.more_may_fire)
            self._recorder.add(before, snapshot.frame, settings.thresholds, after, transitions, details)
