"""The daemon: one frame a tick, through the rules, to the outputs."""

import logging
import os
import queue
import signal
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from typing import Any

from tfwatchd import __version__, bugs
from tfwatchd.core import restore
from tfwatchd.core.errors import Failed
from tfwatchd.core.incidents import Incident
from tfwatchd.core.snapshot import Snapshot
from tfwatchd.daemon import control, logs, privacy, systemd
from tfwatchd.daemon.access import Access
from tfwatchd.daemon.journal import Journal
from tfwatchd.daemon.routes import Routes
from tfwatchd.daemon.server import Server
from tfwatchd.daemon.settings import Settings
from tfwatchd.daemon.watch import Watch
from tfwatchd.notify.post import is_loopback
from tfwatchd.sources.sampler import NO_SNAPSHOT
from tfwatchd.sources.scope import Scope

log = logging.getLogger(__name__)

# However many new files wake us, ticks are this far apart.
MIN_TICK_SECONDS = 1.0


class Daemon:
    def __init__(self, settings: Settings, load: Callable[[], Settings]) -> None:
        self._settings = settings
        self._load = load
        self._stopping = False
        self._woken = False
        self._reloading = False
        # Unlike an Event, a SimpleQueue may be used from a signal handler.
        self._wakes: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._server = Server(settings.listen, Access(settings))
        scheme = "https" if settings.tls_cert else "http"
        self._url = f"{scheme}://{self._server.address.reachable(os.uname().nodename)}"
        self._journal = Journal(settings, self._url)
        # A name, such as the host's own, may stand for a loopback address.
        bound = self._server.address._replace(host=self._server.socket.getsockname()[0])
        self._journal.listens_outside = not is_loopback(bound.reachable(os.uname().nodename).host)
        self._routes = Routes(settings, self._journal, self._server)
        self._server.serve(self._routes.table())
        self._watch = Watch(settings, self._journal, self._wake)
        listener = control.Control(self._silence)
        for name in (control.of_port(self._server.address.port), control.of_folder(settings.state_dir)):
            listener.serve(name)

    def run(self) -> None:
        signal.signal(signal.SIGTERM, self._ask_to_stop)
        signal.signal(signal.SIGINT, self._ask_to_stop)
        signal.signal(signal.SIGHUP, self._ask_to_reload)
        threading.excepthook = lambda raised: bugs.note("a thread", raised.exc_value or raised.exc_type())
        log.info("tfwatchd %s is listening on %s and watching %s", __version__, self._url, _watched(self._settings))
        try:
            while not self._stopping:
                started = time.monotonic()
                with bugs.contained("the loop"):  # it then feeds no watchdog, and /healthz fails
                    if self._reloading:
                        self._reload()
                    self._tick()
                self._wait_for_next_tick(started)
        finally:
            systemd.notify("STOPPING=1")
            self._watch.close()
        log.info("stopped")

    def _tick(self) -> None:
        before = self._routes.snapshot
        _, _, snapshot, transitions, _, details = self._watch.tick()
        with bugs.contained("the history"):
            self._routes.history.add(snapshot)
        self._routes.missing_logdirs = self._watch.sampler.missing_logdirs
        self._routes.details = details
        self._routes.snapshot = snapshot
        for incident in transitions:
            _log_incident(incident, privacy.for_sending(details.get(incident.id, ""), incident.user, self._settings))
        _log_changes(before or NO_SNAPSHOT, snapshot)
        systemd.notify("WATCHDOG=1" if before else "READY=1")

    def _silence(self, request: Mapping[str, Any], user: str, is_operator: bool) -> dict[str, Any]:
        if (snapshot := self._routes.snapshot) is None:
            raise Failed("the daemon is still starting; try again in a moment")
        answer = self._journal.silences.answer(request, user, is_operator, snapshot)
        if request["job"] is not None:
            what = "ended the silence of" if request["end"] else "silenced"
            log.info("%s has %s %s", user, what, answer["silences"][0]["title"])
            self._wake()
        return answer

    def _reload(self) -> None:
        self._reloading = False
        old = self._settings
        systemd.notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
        try:
            new = self._load()
            self._server.access = Access(replace(new, listen=old.listen))
        except Failed as failure:
            log.error("the old settings stay, since the new are bad: %s", failure)
            self._routes.reload_problem = str(failure)
        else:
            if (new.listen, new.state_dir) != (old.listen, old.state_dir):
                log.warning("listen and state_dir change only with a restart")
            self._settings = replace(new, listen=old.listen, state_dir=old.state_dir)
            self._routes.settings = self._settings
            self._routes.reload_problem = ""
            self._watch.settings = self._settings
            logs.set_up(new.log_level)
            if any(getattr(new, field.name) != getattr(old, field.name) for field in fields(Scope)):
                self._watch.sampler.rescope(new, [job.reading for job in self._watch.state.jobs.values()])
                # Even a job that has just ended is kept, since how it ended is still to be heard.
                self._watch.state = restore.resume(self._watch.state, [], time.monotonic(), lambda _: True, new.watches)
            log.info("the settings are reloaded; watching %s", _watched(new))
        systemd.notify("READY=1")

    def _wait_for_next_tick(self, started: float) -> None:
        while not (self._stopping or self._reloading):
            seconds = min(self._settings.interval, MIN_TICK_SECONDS) if self._woken else self._settings.interval
            try:
                self._wakes.get(timeout=max(0, started + seconds - time.monotonic()))
            except queue.Empty:
                break
        self._woken = False

    def _wake(self) -> None:
        if not self._woken:
            self._woken = True
            self._wakes.put(None)

    def _ask_to_stop(self, *_: object) -> None:
        self._stopping = True
        self._wakes.put(None)

    def _ask_to_reload(self, *_: object) -> None:
        self._reloading = True
        self._wakes.put(None)


def _watched(settings: Settings) -> str:
    found = ["every training job on this host"] if settings.discover else []
    return ", ".join([*settings.logdirs, *found]) or "no logs"


def _log_incident(incident: Incident, detail: str) -> None:
    finding = incident.finding
    if incident.status == "firing":
        summary = f"{finding.summary} {detail}".rstrip()
        remedy = finding.remedy_beside(detail)
        log.warning("%s: %s Evidence: %s Try: %s", finding.alert, summary, finding.evidence, remedy)
    else:
        log.info("%s is resolved (%s). It was: %s", finding.alert, incident.resolution, finding.summary)


def _log_changes(before: Snapshot, after: Snapshot) -> None:
    problems = {source.name: source.problem for source in before.frame.sources}
    for source in after.frame.sources:
        if source.problem != problems.get(source.name, ""):
            level = logging.WARNING if source.problem and problems.get(source.name) == "" else logging.INFO
            log.log(level, "%s: %s", source.name, source.problem or "works")
    was_live = {run.path for run in before.runs if run.job_key}
    pids = {job.reading.key: job.reading.pid for job in after.jobs}
    for run in after.runs:
        if run.job_key in pids and run.path not in was_live:
            log.info("%s is written by process %d", run.path, pids[run.job_key])
        elif run.path in was_live and not run.job_key:
            log.info("%s has no writer any more; its state is %s", run.path, run.state)
