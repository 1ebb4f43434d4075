"""What an alert shows of a job's inside, and no recording holds: the line where it is or failed, and its last error."""

from collections.abc import Mapping, Sequence

from tfwatchd.core.accounts.ends import End
from tfwatchd.core.frame import Exit, Reason
from tfwatchd.core.incidents import LAST_ERROR, WHERE, Alert, Incident
from tfwatchd.core.snapshot import Snapshot
from tfwatchd.daemon.settings import Settings
from tfwatchd.formats.endings.crash_reason import Crash


def of(
    transitions: Sequence[Incident], places: Mapping[str, str], crashes: Mapping[int | None, Crash], settings: Settings
) -> dict[str, str]:
    """By the id of the incident. `privacy` decides who sees it."""
    found = {}
    for incident in transitions:
        finding = incident.finding
        if incident.status != "firing":
            continue
        if finding.place in places:
            found[incident.id] = f"{WHERE}{finding.where} {places[finding.place]}."
        elif finding.alert is Alert.DIED and (crash := crashes.get(finding.pid)):
            labels = dict(finding.labels)
            # Before a signal, an exception in the output was probably caught.
            has_raised = labels.get("reason", Reason.SIGNAL) != Reason.SIGNAL
            found[incident.id] = _of_a_crash(crash, has_raised, labels.get("rank"), settings)
    return found


def of_ends(snapshot: Snapshot, crashes: Mapping[int | None, Crash], settings: Settings) -> dict[str, str]:
    """By the key of the job that has just ended."""
    found = {}
    for ended in snapshot.frame.exits:
        if crash := crashes.get(ended.pid):
            found[ended.job_key] = of_an_end(ended, snapshot.ends.get(ended.job_key, End()), crash, settings)
    return found


def of_an_end(ended: Exit, end: End, crash: Crash, settings: Settings) -> str:
    return _of_a_crash(crash, end.reason is ended.reason, ended.rank, settings)


def _of_a_crash(crash: Crash, has_raised: bool, rank: object, settings: Settings) -> str:
    error = crash.error
    parts = []
    if has_raised and error and error.where and error.is_recent and settings.stacks is not False:
        in_rank = "" if rank is None else f", rank {rank}"
        parts.append(f"{WHERE}{error.where}{in_rank}.")
    if crash.log_path:
        parts.append(f"Log: {crash.log_path}")
    if error and settings.error_lines:
        parts.append(f"{LAST_ERROR}{error.line}")
    return " ".join(parts)
