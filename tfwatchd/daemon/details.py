"""What an alert shows of a job's inside, and no recording holds: the line where it is, or its last error."""

import threading
import time
from collections.abc import Mapping, Sequence

from tfwatchd.core.frame import Frame
from tfwatchd.core.frame.missing import known
from tfwatchd.core.incidents import WHERE, Alert, Incident
from tfwatchd.sources.jobs import outputs

# An alert waits this long for an error line.
WAIT_SECONDS = 4
MAX_AT_ONCE = 8


def places(transitions: Sequence[Incident], words: Mapping[str, str]) -> dict[str, str]:
    """By the id of the incident."""
    return {
        each.id: f"{WHERE}{each.finding.where} {words[each.finding.place]}."
        for each in transitions
        if each.status == "firing" and each.finding.place in words
    }


class Errors:
    def __init__(self) -> None:
        self._outputs = outputs.Outputs()
        self._threads: list[threading.Thread] = []

    def gather(self, frame: Frame, transitions: Sequence[Incident]) -> dict[str, str]:
        """By the id of the incident."""
        self._outputs.note((each.pid, each.key) for job in known(frame.jobs) or () for each in job.ranks or [job])
        found: dict[str, str] = {}
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        stuck, deadline = len(self._threads), time.monotonic() + WAIT_SECONDS
        for incident in transitions:
            if (
                incident.status == "firing"
                and incident.finding.alert is Alert.DIED
                and len(self._threads) < MAX_AT_ONCE
            ):
                self._threads.append(threading.Thread(target=self._look, args=(incident, found), daemon=True))
                self._threads[-1].start()
        for thread in self._threads[stuck:]:
            thread.join(max(0, deadline - time.monotonic()))
        return dict(found)

    def _look(self, incident: Incident, found: dict[str, str]) -> None:
        pid = incident.finding.pid
        if pid and (output := self._outputs.of(pid)) and (line := outputs.last_error(output)):
            found[incident.id] = f"Its last error: {line}"
