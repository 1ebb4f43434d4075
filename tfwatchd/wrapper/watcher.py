"""The watcher beside `exec`: it hears from the job's parent, and decides whether to restart."""

import contextlib
import json
import logging
import os
import select
import signal
import socket
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tfwatchd import bugs
from tfwatchd.core.frame import Exit, Frame
from tfwatchd.core.frame.missing import Missing
from tfwatchd.core.history import exits
from tfwatchd.core.incidents import Incident
from tfwatchd.core.snapshot import Snapshot
from tfwatchd.daemon.journal import Journal
from tfwatchd.daemon.settings import Settings
from tfwatchd.daemon.watch import Watch
from tfwatchd.formats.endings import crash_reason
from tfwatchd.sources.jobs import identities, outputs, receipts, wrappers
from tfwatchd.sources.linux.access import DIRECT
from tfwatchd.views import accounts
from tfwatchd.wrapper import ancestor, guest
from tfwatchd.wrapper.guest import LAST_LOOKS, LOOK_SECONDS, Command, Guest
from tfwatchd.wrapper.restarts import Restarts
from tfwatchd.wrapper.stops import Stop

FREEING_SECONDS = 60


class Watcher:
    def __init__(
        self,
        settings: Settings,
        restarts: int,
        name: str,
        channel: socket.socket,
        reads: socket.socket,
        receipt_fds: Mapping[str, int],
    ) -> None:
        settings = guest.set_up(settings)
        journal = Journal(settings, "", is_guest=True)  # first, so that a receiver's command gets no filter
        journal.receipts = receipt_fds
        access = DIRECT
        if settings.stacks is not False and ancestor.is_needed():
            access = ancestor.hand_over(reads)
        self._watch = Watch(settings, journal, lambda: None, access)
        self._channel = channel
        self._restarts = Restarts(restarts)
        command = Command(settings.below, wrappers.key_of(settings.below), name, identities.user_name(os.getuid()))
        self._guest = Guest(self._watch, command, time.time(), self._with_what_the_parent_knows)
        self._ended: dict[str, Any] | None = None  # the parent's word that this attempt has
        self._pids: set[int] = set()
        self._stops: list[Stop] = []
        self._output_paths: list[str] = []

    def run(self) -> None:
        try:
            status = self._watch_each_attempt()
            self._ask("look")  # the parent then waits for us anew
        except ConnectionError:  # the parent was killed, so how the job ends is left to a daemon
            self._watch.close()
            return
        for receiver in self._watch.close():
            receipts.sign(self._watch.journal.receipts[receiver.mark], receipts.EVERYTHING)
        ended = self._watch.journal.accounts
        # Nothing is added to the output of a command that was no job. A last attempt may be too short to be seen.
        if ended and (self._pids or self._restarts.made):
            guest.say(f"{accounts.headline(ended, restarts=self._restarts.made)} {accounts.figures(ended)}".rstrip())
        logging.shutdown()
        with contextlib.suppress(OSError):
            self._channel.send(json.dumps({"exit": status}).encode())

    def _watch_each_attempt(self) -> int | None:
        """Returns the status to exit with, unless that is the job's own."""
        while (stall := self._until_it_ends()) or self._has_failed():
            if not self._restart(stall):
                return guest.TIMEOUT_STATUS if stall else None
        return None

    def _until_it_ends(self) -> Incident | None:
        """Or until a stall has outlasted its grace."""
        while self._ended is None:
            due = time.monotonic() + self._watch.settings.interval
            snapshot = self._tick()
            if snapshot and (stall := self._overdue_stall(snapshot)):
                return stall
            self._hear(0 if self._ended else due - time.monotonic())
            self._forget_ignored_stops()
        self._see_it_end()
        return None

    def _overdue_stall(self, snapshot: Snapshot) -> Incident | None:
        settings = self._watch.settings
        limits = [settings.thresholds.of(job.run, job.reading.name).stall_seconds for job in snapshot.jobs]
        grace_seconds = settings.restart_seconds or 2 * max(limits, default=0)
        if snapshot.incidents and (self._ask("look") or self._stops or self._ended):
            self._restarts.begin_the_grace_anew()
            return None
        if self._restarts.overdue_stall(snapshot, grace_seconds):
            self._read_the_output()
        return self._restarts.overdue_stall(snapshot, grace_seconds)

    def _forget_ignored_stops(self) -> None:
        for stop in self._stops:
            if self._ended is None and stop.was_ignored(time.time(), self._restarts.stepped_wall_time):
                self._ask("forget", stop)

    def _see_it_end(self) -> None:
        for _ in range(LAST_LOOKS):
            if self._tick() and not self._watch.state.jobs:
                break
            time.sleep(LOOK_SECONDS)

    def _hear(self, seconds: float | None) -> dict[str, Any]:
        if not select.select([self._channel], [], [], None if seconds is None else max(0, seconds))[0]:
            return {}
        if not (data := self._channel.recv(1 << 16)):
            raise ConnectionError
        message: dict[str, Any] = json.loads(data)
        self._stops = [Stop(*stop) for stop in message["stops"]]
        self._output_paths = message["outputs"]
        if "ended" in message:
            self._ended = message
        return message

    def _ask(self, order: str, value: object = None) -> Any:
        self._channel.send(json.dumps({order: value}).encode())
        while "answer" not in (message := self._hear(None)):
            pass
        return message["answer"]

    def _tick(self) -> Snapshot | None:
        snapshot = self._guest.tick()
        if snapshot:
            with bugs.contained("the watcher"):
                self._restarts.observe(snapshot)
            self._pids.update(pid for job in snapshot.jobs for pid in job.reading.pids)
        return snapshot

    def _with_what_the_parent_knows(self, frame: Frame) -> Frame:
        """An old kernel tells an exit status only to the parent."""
        if frame.exits and self._ended is None:
            self._hear(LOOK_SECONDS)
        if self._ended is None:
            return frame
        ends = tuple(
            replace(ended, wait_status=self._ended["ended"]) if isinstance(ended.wait_status, Missing) else ended
            for ended in frame.exits
        )
        return replace(frame, exits=ends)

    def _has_failed(self) -> bool:
        assert self._ended
        status = self._ended["ended"]
        texts = self._read_the_output()
        error = next((found for lines in texts for found in crash_reason.read(lines)), None)
        has_quit_debugger = error is not None and "BdbQuit" in error.line
        is_asked = bool(self._stops) or exits.signal_of(status) == signal.SIGPIPE or has_quit_debugger
        path = outputs.path_of(self._watch.settings.below, identities.Identities())
        ended = Exit("", status, asked_to_stop=is_asked, reason=error and error.reason)
        self._guest.end(ended, crash_reason.Crash(error, path), texts)
        return exits.is_failure(status) and not is_asked

    def _read_the_output(self) -> list[list[str]]:
        """The last lines of each place that it goes to."""
        texts = [outputs.tail(outputs.Output(path, None, os.getuid())) for path in self._output_paths]
        for lines in texts:
            self._restarts.read_output(lines)
        return texts

    def _restart(self, stall: Incident | None) -> bool:
        if not self._restarts.allowed:
            return False
        incident = stall or self._guest.death
        restarts = self._restarts
        if objection := restarts.objection(time.time()):  # what it left behind, such as an upload, may still be at work
            self._note(incident, f"exec did not start it again: {objection}.")
            return False
        refusal = restarts.refusal(time.time() - self._guest.began)
        done = "exec ended the job" if stall else "exec cleaned up after the job"
        if refusal:
            done = f"{done}, and did not start it again: {refusal}."
        else:
            done = f"{done} and started it again (restart {restarts.made} of {restarts.allowed})."
        self._note(incident, done)
        self._tick()
        self._watch.journal.writer.settle()  # the evidence is stored before it is destroyed
        survivors = self._ask("end" if stall else "clear")
        self._see_it_end()
        if refusal or not self._are_gpus_free(survivors, incident):
            return False
        self._ended = None
        self._guest.begin(time.time())
        self._watch.journal.note_restart(restarts.made)
        self._pids = set()
        return self._ask("start") is not None

    def _are_gpus_free(self, survivors: list[int], incident: Incident | None) -> bool:
        deadline = time.monotonic() + FREEING_SECONDS
        while not survivors and time.monotonic() < deadline:
            gpus = snapshot.frame.known_gpus if (snapshot := self._tick()) else ()
            if not any(gpu.processes_of(self._pids) for gpu in gpus):
                return True
            self._ask("look")  # so that the parent goes on waiting for us
            time.sleep(1)
        self._note(incident, "The restart failed: processes of the job cannot be ended, or still hold its GPUs.")
        return False

    def _note(self, incident: Incident | None, action: str) -> None:
        guest.say(action)
        if incident:
            self._watch.journal.note_action(incident.id, action)
