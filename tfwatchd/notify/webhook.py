"""The default webhook: Alertmanager's body, version 4."""

import hashlib
import json
from datetime import UTC, datetime

from tfwatchd.core.incidents import Incident

_NOT_YET = "0001-01-01T00:00:00Z"


def _timestamp(wall_time: float) -> str:
    return datetime.fromtimestamp(wall_time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def body(incident: Incident, external_url: str) -> bytes:
    finding, ended = incident.finding, incident.ended_wall_time
    labels = {
        "alertname": finding.alert.value,
        "severity": finding.alert.severity,
        "cause": finding.cause,
        "run": finding.run,
        "host": incident.host,
        **dict(finding.labels),
    }
    annotations = {
        "summary": finding.summary,
        "evidence": finding.evidence,
        "advice": finding.remedy,
        "incident": incident.id,
    }
    fingerprint = hashlib.sha256(json.dumps(labels, sort_keys=True).encode()).hexdigest()[:16]
    alert = {
        "status": incident.status,
        "labels": labels,
        "annotations": annotations,
        "startsAt": _timestamp(incident.started_wall_time),
        "endsAt": _NOT_YET if ended is None else _timestamp(ended),
        "generatorURL": external_url,
        "fingerprint": fingerprint,
    }
    message = {
        "version": "4",
        "groupKey": f"tfwatchd:{fingerprint}",
        "truncatedAlerts": 0,
        "status": incident.status,
        "receiver": "tfwatchd",
        "groupLabels": labels,
        "commonLabels": labels,
        "commonAnnotations": annotations,
        "externalURL": external_url,
        "alerts": [alert],
    }
    return json.dumps(message, ensure_ascii=False).encode()
