"""What an alert shows of a job's inside, and no recording holds: the line where it is, or its last error."""

from collections.abc import Sequence

from tfwatchd.core.incidents import LAST_ERROR, WHERE, Alert, Incident
from tfwatchd.sources.sampler import Sampler


def of(transitions: Sequence[Incident], sampler: Sampler, error_lines: bool) -> dict[str, str]:
    """By the id of the incident."""
    found = {}
    for incident in (each for each in transitions if each.status == "firing"):
        finding = incident.finding
        if finding.place in sampler.words:
            found[incident.id] = f"{WHERE}{finding.where} {sampler.words[finding.place]}."
        elif error_lines and finding.alert is Alert.DIED and (line := sampler.last_errors.get(finding.pid or 0)):
            found[incident.id] = f"{LAST_ERROR}{line}"
    return found
