"""The kinds of receiver, and how each is to be treated."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from tfwatchd.notify import alertmanager, command, pagerduty, relay, slack, webhook
from tfwatchd.notify.notice import Notice
from tfwatchd.notify.receiver import Answer, Receiver

REMIND_SECONDS = 4 * 3600


class Kind(NamedTuple):
    send: Callable[[Receiver, Sequence[Notice]], Answer]
    remind_seconds: float = REMIND_SECONDS
    timeout_seconds: float = 10
    spacing_seconds: float = 0  # between two messages
    forgets: bool = False  # so resolutions are repeated too, and it groups alerts itself
    threads: bool = False  # what was sent as one is resolved as one
    acts: bool = False  # on one job at a time, and must not once the trouble is over
    is_for_people: bool = False


KINDS = {
    "webhook": Kind(webhook.send),
    "alertmanager": Kind(alertmanager.send, remind_seconds=60, forgets=True),
    "slack": Kind(slack.send, spacing_seconds=1, is_for_people=True),
    "pagerduty": Kind(pagerduty.send, remind_seconds=math.inf, threads=True),
    "apprise": Kind(relay.send, spacing_seconds=3, is_for_people=True),  # DingTalk and WeCom take 20 a minute
    "command": Kind(command.send, remind_seconds=math.inf, timeout_seconds=30, acts=True),
}


_BY_HOST = {
    "hooks.slack.com": "slack",
    "hooks.slack-gov.com": "slack",
    "events.pagerduty.com": "pagerduty",
    "events.eu.pagerduty.com": "pagerduty",
}


def of_url(url: str) -> str:
    if not url.lower().startswith(("http://", "https://")):
        return "apprise"
    parts = urlsplit(url)
    host = parts.hostname or ""
    if host in _BY_HOST:
        return _BY_HOST[host]
    if relay.HOSTS.fullmatch(host):
        return "apprise"
    return "alertmanager" if parts.path.rstrip("/").endswith(alertmanager.PATH) else "webhook"


def send(receiver: Receiver, notices: Sequence[Notice]) -> Answer:
    answer = KINDS[receiver.kind].send(receiver, notices)
    return answer._replace(text=receiver.redact(answer.text))
