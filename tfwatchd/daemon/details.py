"""What an alert shows of a job's inside, and no recording holds: the line where it is or failed, and its last error."""

from collections.abc import Mapping, Sequence

from tfwatchd.core.frame import Reason
from tfwatchd.core.incidents import LAST_ERROR, WHERE, Alert, Finding, Incident
from tfwatchd.daemon.settings import Settings
from tfwatchd.formats.endings.crash_reason import Crash


def of(
    transitions: Sequence[Incident], places: Mapping[str, str], crashes: Mapping[int, Crash], settings: Settings
) -> dict[str, str]:
    """By the id of the incident. `privacy` decides who sees it."""
    found = {}
    for incident in transitions:
        finding = incident.finding
        if incident.status != "firing":
            continue
        if finding.place in places:
            found[incident.id] = f"{WHERE}{finding.where} {places[finding.place]}."
        elif finding.alert is Alert.DIED and (crash := crashes.get(finding.pid or 0)):
            found[incident.id] = _of_a_crash(finding, crash, settings)
    return found


def _of_a_crash(finding: Finding, crash: Crash, settings: Settings) -> str:
    labels = dict(finding.labels)
    error = crash.error
    parts = []
    # Before a signal, an exception in the output was probably caught.
    has_raised = labels.get("reason", Reason.SIGNAL) != Reason.SIGNAL
    if has_raised and error and error.where and error.is_recent and settings.stacks is not False:
        rank = f", rank {labels['rank']}" if "rank" in labels else ""
        parts.append(f"{WHERE}{error.where}{rank}.")
    if crash.log_path:
        parts.append(f"Log: {crash.log_path}")
    if error and settings.error_lines:
        parts.append(f"{LAST_ERROR}{error.line}")
    return " ".join(parts)
