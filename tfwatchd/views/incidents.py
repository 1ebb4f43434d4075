"""Past incidents as JSON and as text. The field names are public."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tfwatchd.core.incidents import WHERE, Alert, Incident, Resolution
from tfwatchd.core.snapshot import Snapshot
from tfwatchd.core.text import duration, number
from tfwatchd.views import accounts, history, verdicts
from tfwatchd.views.subjects import Subject, subjects
from tfwatchd.views.terminal import alert_lines
from tfwatchd.views.text import Table, clock, percent, show

MAX_MOMENTS = 30
_WITH_ZONE = "%Y-%m-%d %H:%M:%S %Z"
_HEADINGS = ("TIME", "STATE", "STEP", "LOSS", "STEPS/S", "QUEUE", "GPU BUSY", "CORES", "FAULTS/S")


def document(incident: Incident, detail: str = "", actions: Sequence[str] = ()) -> dict[str, Any]:
    finding = incident.finding
    current = incident.current
    fields = {
        "id": incident.id,
        "alert": finding.alert.value,
        "severity": finding.severity,
        "cause": finding.cause,
        "run": finding.run,
        "name": dict(finding.labels).get("name", ""),
        "key": verdicts.key_of(incident),
        "host": incident.host,
        "started": incident.started_wall_time,
        "ended": incident.ended_wall_time,
        "resolution": None if incident.ended_wall_time is None else incident.resolution,
        "summary": current.summary,
        "evidence": f"{current.evidence} {detail}".rstrip(),
        "where": detail.removeprefix(WHERE) if detail.startswith(WHERE) else "",
        "advice": current.remedy_beside(detail),
        "actions": list(actions),
        "labels": dict(finding.labels),
    }
    return fields | {"state": _state(fields)}


def moments(incident: Incident, snapshots: Iterable[Snapshot]) -> list[dict[str, Any]]:
    key = verdicts.key_of(incident)
    found: list[dict[str, Any]] = []
    for snapshot in snapshots:
        subject = subjects(snapshot).get(key, Subject(key))
        now = history.moment(subject, snapshot.frame.wall_time)
        found.append(now)
        stopped = history.stopped_at(subject, now["time"])
        for moment in found[-history.LATE_POINTS :]:
            if moment["time"] > stopped:
                moment.update(history.corrections(now))
    return found


def _lasted(incident: Mapping[str, Any]) -> str:
    return "firing" if incident["ended"] is None else duration(incident["ended"] - incident["started"])


def _over(incident: Mapping[str, Any]) -> str:
    return "ended with its job" if incident["resolution"] == Resolution.JOB_ENDED else "resolved"


def _state(incident: Mapping[str, Any]) -> str:
    return "firing" if incident["ended"] is None else f"{_over(incident)} after {_lasted(incident)}"


def listing(incidents: Iterable[Mapping[str, Any]]) -> Table:
    rows = [
        [
            incident["id"],
            clock(incident["started"], _WITH_ZONE),
            _lasted(incident),
            incident["alert"],
            accounts.cause_in_words(incident["cause"]),
            show(incident["run"] or incident["name"]),
        ]
        for incident in incidents
    ]
    return Table(["ID", "STARTED", "LASTED", "ALERT", "CAUSE", "RUN"], rows, left=(0, 1, 3, 4))


def lines(incident: Mapping[str, Any]) -> Iterator[str]:
    yield f"{incident['id']} on {incident['host']}: {clock(incident['started'], _WITH_ZONE)}, {incident['state']}"
    yield from alert_lines(incident["alert"], incident)


def timeline(incident: Mapping[str, Any], moments: Sequence[Mapping[str, Any]]) -> Table:
    """Evenly thinned, but closely around the alert and its resolution."""
    notes = {incident["started"]: "<- alert", incident["ended"]: f"<- {_over(incident)}"}
    kept = {*range(0, len(moments), math.ceil(len(moments) / MAX_MOMENTS)), len(moments) - 1}
    for index, moment in enumerate(moments):
        if moment["time"] in notes:
            kept.update(range(index, -1, -3)[:6])
    # The queue and the page faults say nothing about a loss.
    columns = _HEADINGS.index("QUEUE") if incident["alert"] in (Alert.NOT_FINITE, Alert.DIVERGED) else len(_HEADINGS)
    rows = [[*_cells(moments[index])[:columns], notes.get(moments[index]["time"], "")] for index in sorted(kept)]
    return Table([*_HEADINGS[:columns], ""], rows, left=(0, 1))


def _cells(moment: Mapping[str, Any]) -> list[str]:
    return [
        clock(moment["time"], "%H:%M:%S"),
        show(moment["state"]),
        show(moment["step"], "{:,}".format),
        "NaN" if moment.get("loss_not_finite") else show(moment["loss"], "{:.4g}".format),
        show(moment["steps_per_second"], number),
        show(moment["queue_fill_ratio"], percent),
        show(moment["gpu_utilization_ratio"], percent),
        show(moment["cpu_cores"], "{:.2f}".format),
        show(moment["major_faults_per_second"], "{:.0f}".format),
    ]
