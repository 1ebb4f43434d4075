"""Past incidents as JSON and as text. The field names are public."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tfwatchd.core.incidents import WHERE, Incident
from tfwatchd.core.snapshot import Snapshot
from tfwatchd.core.text import duration, number
from tfwatchd.views import history, verdicts
from tfwatchd.views.reports import clock
from tfwatchd.views.terminal import alert_lines, show, table

MAX_MOMENTS = 30
_WITH_ZONE = "%Y-%m-%d %H:%M:%S %Z"


def document(incident: Incident, detail: str = "", actions: Sequence[str] = ()) -> dict[str, Any]:
    finding, current = incident.finding, incident.current
    return {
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
        "summary": current.summary,
        "evidence": f"{current.evidence} {detail}".rstrip(),
        "where": detail.removeprefix(WHERE) if detail.startswith(WHERE) else "",
        "advice": current.remedy,
        "actions": list(actions),
        "labels": dict(finding.labels),
    }


def moments(incident: Incident, snapshots: Iterable[Snapshot]) -> list[dict[str, Any]]:
    key, found = verdicts.key_of(incident), list[dict[str, Any]]()
    for snapshot in snapshots:
        subject = next((each for each in verdicts.subjects(snapshot) if each.key == key), None)
        found.append(now := history.moment(subject, snapshot.frame.wall_time))
        stopped = history.stopped_at(subject, now["time"])
        for each in found[-history.LATE_POINTS :]:
            each.update(history.corrections(now) if each["time"] > stopped else {})
    return found


def _lasted(incident: Mapping[str, Any]) -> str:
    return "firing" if incident["ended"] is None else duration(incident["ended"] - incident["started"])


def listing(incidents: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    rows = [["ID", "STARTED", "LASTED", "ALERT", "CAUSE", "RUN"]]
    for each in incidents:
        rows.append(
            [
                each["id"],
                clock(each["started"], _WITH_ZONE),
                _lasted(each),
                each["alert"],
                each["cause"],
                each["run"] or each["name"] or "-",
            ]
        )
    yield from table(rows, left=(0, 1, 3, 4))


def told(incident: Mapping[str, Any]) -> Iterator[str]:
    ending = "not resolved" if incident["ended"] is None else f"resolved after {_lasted(incident)}"
    yield f"{incident['id']} on {incident['host']}: {clock(incident['started'], _WITH_ZONE)}, {ending}"
    yield from alert_lines(incident["alert"], incident["summary"], incident["evidence"], incident["advice"])
    yield from (f"  Done: {each}" for each in incident["actions"])


def timeline(incident: Mapping[str, Any], moments: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """Evenly thinned, but closely around the alert and its resolution."""
    notes = {incident["started"]: "<- alert", incident["ended"]: "<- resolved"}
    marks = [index for index, each in enumerate(moments) if each["time"] in notes]
    kept = {*range(0, len(moments), -(-len(moments) // MAX_MOMENTS)), len(moments) - 1}
    kept |= {mark - 3 * back for mark in marks for back in range(6)}
    rows = [["TIME", "STATE", "STEP", "STEPS/S", "QUEUE", "GPU BUSY", "CORES", "FAULTS/S", ""]]
    for each in (moments[index] for index in sorted(kept) if index >= 0):
        rows.append(
            [
                clock(each["time"], "%H:%M:%S"),
                each["state"] or "-",
                show(each["step"], "{:,}".format),
                show(each["steps_per_second"], number),
                show(each["queue_fill_ratio"], "{:.0%}".format),
                show(each["gpu_utilization_ratio"], "{:.0%}".format),
                show(each["cpu_cores"], "{:.2f}".format),
                show(each["major_faults_per_second"], "{:.0f}".format),
                notes.get(each["time"], ""),
            ]
        )
    yield from table(rows, left=(0, 1))
