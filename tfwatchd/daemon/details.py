"""What an alert shows of a job's inside, and no recording holds: the line where it is, or its last error."""

import time
from collections.abc import Mapping, Sequence
from functools import partial

from tfwatchd.core.frame import Frame
from tfwatchd.core.frame.missing import known
from tfwatchd.core.incidents import WHERE, Alert, Incident
from tfwatchd.sources.jobs import outputs
from tfwatchd.sources.linux.guarded import Attempts

# No error line is begun after this long, nor waited for any longer.
WAIT_SECONDS = 2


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
        self._attempts = Attempts(WAIT_SECONDS)

    def gather(self, frame: Frame, transitions: Sequence[Incident]) -> dict[str, str]:
        """By the id of the incident."""
        self._outputs.note((each.pid, each.key) for job in known(frame.jobs) or () for each in job.ranks or [job])
        found, deadline = {}, time.monotonic() + WAIT_SECONDS
        for incident in transitions:
            finding = incident.finding
            is_due = incident.status == "firing" and finding.alert is Alert.DIED and time.monotonic() < deadline
            output = self._outputs.of(finding.pid) if is_due and finding.pid else None
            if output and (line := self._attempts.run(output, output.uid, partial(outputs.last_error, output))):
                found[incident.id] = f"Its last error: {line}"
        return found
