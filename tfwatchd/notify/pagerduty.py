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
    heading = first.labels["alertname"]
    details: dict[str, object] = {**first.labels, **first.annotations}
    if others := notices[1:]:
        heading += f" (and {len(others)} more)"
        details["also"] = [notice.summary for notice in others]
    payload = {
        "summary": chat.cut(f"{heading}: {first.summary}", MAX_SUMMARY),
        "source": first.labels["host"],
        "severity": first.labels["severity"],
        "timestamp": timestamp(first.started_wall_time),
        "class": first.labels["cause"],
        "custom_details": details,
    }
    event |= {"event_action": "trigger", "payload": payload, "client": "tfwatchd"}
    if first.link_for_people:
        event["client_url"] = first.link_for_people
    return post(receiver.url, event, receiver.timeout_seconds)
