"""PagerDuty's Events API, version 2. Alerts that are sent together are one page."""

from collections.abc import Sequence

from tfwatchd.notify import chat
from tfwatchd.notify.notice import Notice, timestamp
from tfwatchd.notify.post import post
from tfwatchd.notify.receiver import Answer, Receiver

URL = "https://events.pagerduty.com/v2/enqueue"
MAX_SUMMARY = 1024


def send(receiver: Receiver, notices: Sequence[Notice]) -> Answer:
    first = notices[0]
    event: dict[str, object] = {"routing_key": receiver.token, "dedup_key": first.thread or first.id}
    if first.ended_wall_time is not None:
        return post(receiver.url, event | {"event_action": "resolve"}, receiver.timeout_seconds)
    more = f" (and {len(notices) - 1} more)" if len(notices) > 1 else ""
    others = {"also": [notice.summary for notice in notices[1:]]} if more else {}
    payload = {
        "summary": chat.cut(f"{first.labels['alertname']}{more}: {first.summary}", MAX_SUMMARY),
        "source": first.labels["host"],
        "severity": first.labels["severity"],
        "timestamp": timestamp(first.started_wall_time),
        "class": first.labels["cause"],
        "custom_details": {**first.labels, **first.annotations, **others},
    }
    event |= {"event_action": "trigger", "payload": payload, "client": "tfwatchd"}
    return post(receiver.url, event | ({"client_url": first.link} if first.url else {}), receiver.timeout_seconds)
