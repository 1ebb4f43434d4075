"""Turns the troubles that hold now into incidents that open and end."""

import re
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Literal, NamedTuple

from tfwatchd.core.frame import Frame, Reason

WHERE = "Where: "
# Begins the last part of a detail. `error_lines` shows what follows it to anyone, and `stacks` all before it.
LAST_ERROR = "Its last error: "
# Ends the key of a warning whose trouble has since become certain.
_OVERTAKEN = "/overtaken"


class Alert(StrEnum):
    STALLED = "TrainingStalled"
    STARVED = "InputStarved"
    SLOW = "TrainingSlow"
    DIED = "TrainingDied"
    NOT_FINITE = "LossNotFinite"
    DIVERGED = "LossDiverged"
    MEMORY = "OutOfMemorySoon"
    DISK = "DiskFullSoon"
    TIME_LIMIT = "TimeLimitSoon"
    OVERDUE = "CheckpointOverdue"
    GPU_FAULT = "GpuFault"
    GPU_IDLE = "GpuIdle"
    BLIND = "WatcherBlind"

    @property
    def severity(self) -> str:
        """Of a finding that is certain."""
        return "critical" if self in (Alert.STALLED, Alert.DIED, Alert.NOT_FINITE, Alert.GPU_FAULT) else "warning"


# No incident has this name, but receivers and silences take it as an alert's.
JOB_ENDED = "JobEnded"


class Resolution(StrEnum):
    """Why an incident is over. These names are public."""

    RECOVERED = "recovered"
    JOB_ENDED = "job_ended"  # or that trial of it
    UNKNOWN = "unknown"


def see_stacks(pid: int | str) -> str:
    """Begins a remedy."""
    return f"Run tfwatchd stacks {pid} to see which line it is at. "


class About(NamedTuple):
    """The job that a finding is about, for those who act on it."""

    job_key: str = ""
    process_key: str = ""  # of the process to look at: its pid, and its start in clock ticks since the boot
    started_wall_time: float = 0
    leads: bool = True  # this host has the job's first rank
    exec_receivers: tuple[str, ...] = ()  # the receivers that the job's own watcher sends to
    wrapper_key: str = ""  # of the `tfwatchd exec` that it runs under


@dataclass(frozen=True, slots=True)
class Finding:
    alert: Alert
    subject: str  # the job, run, GPU or source; with the alert, it identifies the trouble
    cause: str
    run: str
    summary: str
    evidence: str
    remedy: str
    labels: tuple[tuple[str, str], ...] = ()  # beyond the usual ones
    pid: int | None = None  # the process to look at
    # The start of a sentence that the daemon ends with the job's line, if it may show that, and the key of the line.
    where: str = ""
    place: str = ""
    about: About = About()  # noqa: RUF009
    is_certain: bool = True  # a guess wakes nobody, and nothing acts on it
    follows_another_host: bool = False  # which pages for the job
    reason: Reason | None = None  # of a death, more exact than its label

    @property
    def severity(self) -> str:
        return self.alert.severity if self.is_certain and not self.follows_another_host else "warning"

    def remedy_beside(self, detail: str) -> str:
        """It does not send the reader to look for a line that the detail shows."""
        return re.sub(see_stacks("[0-9]+"), "", self.remedy) if detail.startswith(WHERE) else self.remedy

    @property
    def key(self) -> str:
        return f"{self.alert}/{self.subject}"


@dataclass(frozen=True, slots=True)
class Incident:
    """Keeps the finding that opened it: to a receiver, a changed label would be a second alert."""

    id: str
    finding: Finding
    host: str
    started_wall_time: float
    ended_wall_time: float | None = None
    latest: Finding | None = None  # only its text counts
    resolution: Resolution = Resolution.UNKNOWN

    @property
    def current(self) -> Finding:
        return self.latest or self.finding

    @property
    def user(self) -> str:
        return dict(self.finding.labels).get("user", "")

    @property
    def status(self) -> Literal["firing", "resolved"]:
        return "firing" if self.ended_wall_time is None else "resolved"


def reconcile(
    before: Mapping[str, Incident], findings: Iterable[Finding], frame: Frame
) -> tuple[dict[str, Incident], list[Incident]]:
    """The open incidents, and those that just ended or opened, in that order."""
    after: dict[str, Incident] = {}
    opened: dict[str, Incident] = {}
    for finding in findings:
        incident = before.get(finding.key)
        overtaken = before.get(finding.key + _OVERTAKEN)
        # A label cannot change, so the page is a second incident. To end the warning would read as a recovery.
        if incident and (incident.finding.severity, finding.severity) == ("warning", "critical"):
            overtaken = incident
            incident = None
        if incident:
            after[finding.key] = _refreshed(incident, finding)
        else:
            opened[finding.key] = _open(finding, frame)
            after[finding.key] = opened[finding.key]
        if overtaken:
            after[finding.key + _OVERTAKEN] = overtaken
    ended = [
        replace(incident, ended_wall_time=max(frame.wall_time, incident.started_wall_time))
        for key, incident in before.items()
        if key not in after
    ]
    return after, ended + list(opened.values())


def _refreshed(incident: Incident, finding: Finding) -> Incident:
    return incident if finding == incident.current else replace(incident, latest=finding)


def _open(finding: Finding, frame: Frame) -> Incident:
    digest = zlib.crc32(f"{frame.hostname}/{finding.key}/{frame.wall_time}".encode(errors="backslashreplace"))
    return Incident(f"{int(frame.wall_time):x}-{digest:08x}", finding, frame.hostname, frame.wall_time)
