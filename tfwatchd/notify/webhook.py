"""The default webhook: Alertmanager's body, version 4."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from tfwatchd.notify.notice import Notice, timestamp
from tfwatchd.notify.post import post
from tfwatchd.notify.receiver import Answer, Receiver

_NOT_YET = "0001-01-01T00:00:00Z"


def _fingerprint(labels: Mapping[str, str]) -> str:
    return hashlib.sha256(json.dumps(labels, sort_keys=True).encode()).hexdigest()[:16]


def _common(tables: Sequence[Mapping[str, str]]) -> dict[str, str]:
    return {name: value for name, value in tables[0].items() if all(table.get(name) == value for table in tables)}


def entry(notice: Notice) -> dict[str, Any]:
    return {
        "status": notice.status,
        "labels": notice.labels,
        "annotations": notice.annotations,
        "startsAt": timestamp(notice.started_wall_time),
        "endsAt": _NOT_YET if notice.ended_wall_time is None else timestamp(notice.ended_wall_time),
        "generatorURL": notice.link,
        "fingerprint": _fingerprint(notice.labels),
        **({"account": asdict(notice.account)} if notice.account else {}),
    }


def body(notices: Sequence[Notice]) -> dict[str, Any]:
    common = _common([notice.labels for notice in notices])
    return {
        "version": "4",
        "groupKey": f"tfwatchd:{_fingerprint(common)}",
        "truncatedAlerts": 0,
        "status": notices[0].status,
        "receiver": "tfwatchd",
        "groupLabels": common,
        "commonLabels": common,
        "commonAnnotations": _common([notice.annotations for notice in notices]),
        "externalURL": notices[0].url,
        "alerts": [entry(notice) for notice in notices],
    }


def send(receiver: Receiver, notices: Sequence[Notice]) -> Answer:
    return post(receiver.url, body(notices), receiver.timeout_seconds, receiver.token)
