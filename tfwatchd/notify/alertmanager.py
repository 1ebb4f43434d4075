"""Alertmanager's own API. It keeps alerts in memory, and resolves one that is not sent again in time."""

import time
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from tfwatchd.notify.notice import Notice, timestamp
from tfwatchd.notify.post import post
from tfwatchd.notify.receiver import Answer, Receiver

PATH = "/api/v2/alerts"
# Long enough for a restart or a reboot of ours not to look like a recovery.
VALID_SECONDS = 900


def send(receiver: Receiver, notices: Sequence[Notice]) -> Answer:
    until = time.time() + max(VALID_SECONDS, 4 * min(receiver.remind_seconds, 86400))
    alerts = [
        {
            "labels": notice.labels,
            "annotations": replace(notice, is_reminder=False).annotations,
            "startsAt": timestamp(notice.started_wall_time),
            "endsAt": timestamp(notice.ended_wall_time or max(until, notice.started_wall_time)),
            "generatorURL": notice.link_for_people,  # it is shown to them as the alert's source
        }
        for notice in notices
    ]
    parts = urlsplit(receiver.url)
    url = parts._replace(path=parts.path.rstrip("/").removesuffix(PATH) + PATH).geturl()
    return post(url, alerts, receiver.timeout_seconds, receiver.token)
