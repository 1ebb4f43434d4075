"""The daemon: one frame a tick, through the rules, to the outputs."""

import logging
import os
import queue
import signal
import time
from collections import Counter

from tfwatchd import __version__
from tfwatchd.core import engine
from tfwatchd.core.incidents import Incident
from tfwatchd.core.snapshot import Snapshot
from tfwatchd.daemon import systemd
from tfwatchd.daemon.routes import Routes
from tfwatchd.daemon.server import Server
from tfwatchd.daemon.settings import Settings
from tfwatchd.notify import webhook
from tfwatchd.notify.sender import Sender
from tfwatchd.sources.sampler import Sampler

log = logging.getLogger(__name__)

# However many new files wake us, ticks are this far apart.
MIN_TICK_SECONDS = 1.0
FLUSH_SECONDS = 3


class Daemon:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._stopping = False
        self._woken = False
        # Unlike an Event, a SimpleQueue may be used from a signal handler.
        self._wakes: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._senders = [Sender(url) for url in settings.webhook]
        self._routes = Routes(settings, self._deliveries)
        self._server = Server(settings.listen, self._routes.table())
        self._url = self._server.address.url(os.uname().nodename)
        self._sampler = Sampler(
            settings.logdirs, settings.retire_seconds, self._wake, settings.discover, settings.gpu_jobs
        )

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._stop)
        found = ["every run that a process on this host writes"] if self._settings.discover else []
        watched = ", ".join([*self._settings.logdirs, *found]) or "no logs"
        log.info("tfwatchd %s is listening on %s and watching %s", __version__, self._url, watched)
        state = engine.State()
        try:
            while not self._stopping:
                started = time.monotonic()
                state, snapshot, transitions = engine.step(state, self._sampler.sample(), self._settings.thresholds)
                before, self._routes.snapshot = self._routes.snapshot, snapshot
                for incident in transitions:
                    self._announce(incident)
                _log_changes(before, snapshot)
                systemd.notify("WATCHDOG=1" if before else "READY=1")
                self._rest(started)
        finally:
            systemd.notify("STOPPING=1")
            self._sampler.close()
            deadline = time.monotonic() + FLUSH_SECONDS
            for sender in self._senders:
                sender.close(deadline)
        log.info("stopped")

    def _rest(self, started: float) -> None:
        while not self._stopping:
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

    def _stop(self, *_: object) -> None:
        self._stopping = True
        self._wakes.put(None)

    def _deliveries(self) -> Counter[str]:
        total: Counter[str] = Counter()
        for sender in self._senders:
            total.update(sender.outcomes)
        return total

    def _announce(self, incident: Incident) -> None:
        for sender in self._senders:
            sender.send(webhook.body(incident, self._url))
        finding = incident.finding
        if incident.status == "firing":
            log.warning("%s: %s Evidence: %s Try: %s", finding.alert, finding.summary, finding.evidence, finding.remedy)
        else:
            log.info("%s is resolved: %s", finding.alert, finding.run or finding.subject)


def _log_changes(before: Snapshot | None, after: Snapshot) -> None:
    problems = {source.name: source.problem for source in before.frame.sources} if before else {}
    for source in after.frame.sources:
        if source.problem != problems.get(source.name, ""):
            level = logging.WARNING if source.problem and problems.get(source.name) == "" else logging.INFO
            log.log(level, "%s: %s", source.name, source.problem or "works")
    was_live = {run.path for run in before.runs if run.job_key} if before else set()
    pids = {job.reading.key: job.reading.pid for job in after.jobs}
    for run in after.runs:
        if run.job_key in pids and run.path not in was_live:
            log.info("%s is written by process %d", run.path, pids[run.job_key])
        elif run.path in was_live and not run.job_key:
            log.info("%s has %s", run.path, run.state)
