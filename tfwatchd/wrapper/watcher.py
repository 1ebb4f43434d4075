"""The watcher of one job: the daemon's rules and receivers with no server, and the decision to restart."""

import contextlib
import json
import logging
import os
import select
import signal
import socket
import time
from dataclasses import replace
from typing import Any

from tfwatchd import bugs
from tfwatchd.core.alerts.deaths import Death
from tfwatchd.core.frame import Frame, Reason
from tfwatchd.core.frame.missing import Missing, known
from tfwatchd.core.history import exits
from tfwatchd.core.incidents import Alert, Finding, Incident
from tfwatchd.core.snapshot import Snapshot
from tfwatchd.core.text import duration
from tfwatchd.daemon import logs, memory
from tfwatchd.daemon.journal import Journal
from tfwatchd.daemon.settings import Settings
from tfwatchd.daemon.watch import Watch
from tfwatchd.sources.jobs import identities, last_words, outputs
from tfwatchd.views import accounts, terminal
from tfwatchd.wrapper import ancestor
from tfwatchd.wrapper.restarts import Restarts

log = logging.getLogger(__name__)

# A job's end takes the tracker up to two looks.
LAST_LOOKS, LOOK_SECONDS = 3, 0.05
FREEING_SECONDS = 60
# As timeout(1) has it.
STALLED_STATUS = 124


def _say(*lines: str) -> None:
    log.warning("%s", lines[0], extra={"lines": lines})


class Watcher:
    def __init__(
        self, settings: Settings, restarts: int, name: str, channel: socket.socket, reads: socket.socket
    ) -> None:
        logs.set_up("debug" if settings.log_level == "debug" else "warning", in_a_job=True)
        memory.keep_small()
        settings = replace(settings, logdirs=(), discover=True, gpu_jobs=True, heartbeat="")
        journal = Journal(settings, "", is_guest=True)  # first, so that a receiver's command gets no filter
        if settings.stacks is not False and ancestor.is_needed():
            ancestor.hand_over(reads)
        self._watch, self._channel, self._restarts = Watch(settings, journal, lambda: None), channel, Restarts(restarts)
        self._ended: dict[str, Any] | None = None  # the parent's word that this attempt has
        self._began, self._pids, self._was_asked = time.time(), set[int](), False
        self._death: Incident | None = None
        self._name = name

    def run(self) -> None:
        status = None
        with contextlib.suppress(ConnectionError):  # the parent was killed
            while (stall := self._until_it_ends()) or self._has_failed():
                status = STALLED_STATUS if stall else None
                if not self._restart(stall):
                    break
                status = None
        self._watch.close()
        if ended := self._watch.journal.accounts:
            _say(" ".join(accounts.in_words(ended, self._restarts.made)))
        logging.shutdown()
        with contextlib.suppress(OSError):
            self._channel.send(json.dumps({"exit": status}).encode())

    def _until_it_ends(self) -> Incident | None:
        """Or until a stall has outlasted its grace."""
        while self._ended is None:
            due, settings = time.monotonic() + self._watch.settings.interval, self._watch.settings
            if snapshot := self._tick():
                limits = (settings.thresholds.of(job.run, job.reading.name) for job in snapshot.jobs)
                grace = settings.restart_seconds or 2 * max((each.stall_seconds for each in limits), default=0)
                if not self._was_asked and (stall := self._restarts.overdue_stall(snapshot, grace)):
                    return stall
            self._hear(due - time.monotonic())
        self._see_it_end()
        return None

    def _see_it_end(self) -> None:
        for _ in range(LAST_LOOKS):
            if (snapshot := self._tick()) and not snapshot.jobs:
                break
            time.sleep(LOOK_SECONDS)

    def _hear(self, seconds: float | None) -> dict[str, Any]:
        if not select.select([self._channel], [], [], None if seconds is None else max(0, seconds))[0]:
            return {}
        if not (data := self._channel.recv(1 << 16)):
            raise ConnectionError
        message: dict[str, Any] = json.loads(data)
        self._ended, self._was_asked = message if "ended" in message else self._ended, message["was_asked"]
        return message

    def _ask(self, order: str, answer: str) -> Any:
        self._channel.send(json.dumps({order: True}).encode())
        while answer not in (message := self._hear(None)):
            pass
        return message[answer]

    def _tick(self) -> Snapshot | None:
        with bugs.contained("the watcher"):
            _, _, snapshot, transitions, _, details = self._watch.tick(self._with_the_status)
            self._restarts.observe(snapshot)
            self._pids.update(pid for job in snapshot.jobs for pid in job.reading.pids)
            for incident in transitions:
                finding = incident.finding
                if incident.status == "resolved":
                    _say(f"{finding.alert} is over.")
                    continue
                evidence = f"{finding.evidence} {details.get(incident.id, '')}".rstrip()
                _say(*terminal.alert_lines(finding.alert, finding.summary, evidence, finding.remedy))
            deaths = (each for each in snapshot.incidents if each.finding.alert is Alert.DIED)
            self._death = next((each for each in deaths if each.finding.subject in self._dead_since_it_began()), None)
            return snapshot
        return None

    def _dead_since_it_began(self) -> list[str]:
        return [subject for subject, each in self._watch.state.deaths.items() if each.wall_time >= self._began]

    def _with_the_status(self, frame: Frame) -> Frame:
        """An old kernel tells an exit status only to the parent."""
        if frame.exits and self._ended is None:
            self._hear(LOOK_SECONDS)
        if not (frame.exits and self._ended):
            return frame
        status = self._ended["ended"]
        ended = (
            replace(each, wait_status=status) if isinstance(each.wait_status, Missing) else each for each in frame.exits
        )
        return replace(frame, exits=tuple(ended))

    def _has_failed(self) -> bool:
        assert self._ended
        status = self._ended["ended"]
        if self._was_asked or not exits.is_failure(status) or exits.signal_of(status) == signal.SIGPIPE:
            return False
        texts = [outputs.tail(outputs.Output(path, None, os.getuid())) for path in self._output_paths()]
        words = next((each for lines in texts for each in last_words.read(lines)), None)
        if words and "BdbQuit" in words.line:  # somebody has quit the debugger
            return False
        if self._death is None:  # it failed before it was seen to train, or its launcher did
            self._raise_a_death(status, words.reason if words else None)
        return True

    def _output_paths(self) -> list[str]:
        assert self._ended
        return [*self._ended["outputs"], *(f"/proc/{self._watch.settings.below}/fd/{fd}" for fd in (2, 1))]

    def _raise_a_death(self, status: int, told: Reason | None) -> None:
        reason = (
            Reason.SIGNAL if exits.signal_of(status) and told in (None, Reason.EXCEPTION) else told or Reason.EXCEPTION
        )
        finding = Finding(
            Alert.DIED,
            subject := f"exec {self._watch.settings.below}",
            "crashed",
            "",
            summary=f"{self._name} crashed.",
            evidence=f"the command {exits.describe(status)} after {duration(time.time() - self._began)}.",
            remedy="Read the end of its output.",
            labels=(("reason", reason.value), ("name", self._name), ("user", identities.user_name(os.getuid()))),
        )
        state = self._watch.state
        self._watch.state = replace(state, deaths={**state.deaths, subject: Death(finding, "", time.time(), None, 1)})
        self._tick()

    def _restart(self, stall: Incident | None) -> bool:
        if not self._restarts.allowed:
            return False
        incident, restarts = stall or self._death, self._restarts
        refusal = restarts.objection(time.time()) or restarts.refusal(time.time() - self._began)
        done = "exec ended the job" if stall else "exec cleaned up after the job"
        if refusal:
            done = f"{done}, and did not start it again: {refusal}."
        else:
            done = f"{done} and started it again (restart {restarts.made} of {restarts.allowed})."
        _say(done)
        if incident:
            self._watch.journal.note_action(incident.id, done)
        self._tick()
        self._watch.journal.keeper.settle()  # the evidence is stored before it is destroyed
        survivors = self._ask("stop" if stall else "clear", "survivors")
        self._see_it_end()
        if refusal or not self._are_gpus_free(survivors, incident):
            return False
        self._ended, self._death, self._began, self._pids = None, None, time.time(), set()
        return self._ask("start", "started") is not None

    def _are_gpus_free(self, survivors: list[int], incident: Incident | None) -> bool:
        deadline = time.monotonic() + FREEING_SECONDS
        while not survivors and time.monotonic() < deadline:
            gpus = known(snapshot.frame.gpus) or () if (snapshot := self._tick()) else ()
            if self._pids.isdisjoint(each.pid for gpu in gpus for each in known(gpu.processes) or ()):
                return True
            self._channel.send(b'{"wait": true}')
            time.sleep(1)
        _say(problem := "The restart failed: processes of the job cannot be ended, or still hold its GPUs.")
        if incident:
            self._watch.journal.note_action(incident.id, problem)
        return False
