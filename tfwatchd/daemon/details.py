"""The two opt-ins that show what a job holds: its stack when it stalls, and its last error when it dies."""

import logging
import threading
import time
from collections.abc import Sequence

from tfwatchd.core.frame import Frame
from tfwatchd.core.incidents import Alert, Incident
from tfwatchd.core.missing import known
from tfwatchd.daemon.settings import Settings
from tfwatchd.sources.jobs import outputs
from tfwatchd.sources.stacks import py_spy

log = logging.getLogger(__name__)

# An alert waits this long for them.
WAIT_SECONDS = 4
MAX_AT_ONCE = 8


class Details:
    def __init__(self) -> None:
        self._outputs = outputs.Outputs()
        self._threads: list[threading.Thread] = []

    def gather(self, frame: Frame, transitions: Sequence[Incident], settings: Settings) -> dict[str, str]:
        """By the id of the incident."""
        if settings.error_lines:
            self._outputs.note((each.pid, each.key) for job in known(frame.jobs) or () for each in job.ranks or [job])
        wanted = {Alert.STALLED: settings.stacks, Alert.DIED: settings.error_lines}
        found: dict[str, str] = {}
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        stuck, deadline = len(self._threads), time.monotonic() + WAIT_SECONDS
        for incident in transitions:
            if incident.status == "firing" and wanted.get(incident.finding.alert) and len(self._threads) < MAX_AT_ONCE:
                self._threads.append(threading.Thread(target=self._look, args=(incident, found), daemon=True))
                self._threads[-1].start()
        for thread in self._threads[stuck:]:
            thread.join(max(0, deadline - time.monotonic()))
        return dict(found)

    def _look(self, incident: Incident, found: dict[str, str]) -> None:
        if (pid := incident.finding.pid) is None:
            return
        if incident.finding.alert is Alert.DIED:
            if (output := self._outputs.of(pid)) and (line := outputs.last_error(output)):
                found[incident.id] = f"Its last error: {line}"
            return
        try:
            if place := py_spy.where(pid, WAIT_SECONDS):
                found[incident.id] = f"It is in {place}."
        except OSError as error:
            log.warning("py-spy cannot read process %d: %s", pid, error)
