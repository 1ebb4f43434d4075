"""Slack's incoming webhooks."""

import html
import re
from collections.abc import Sequence

from tfwatchd.notify import chat
from tfwatchd.notify.notice import Notice
from tfwatchd.notify.post import post
from tfwatchd.notify.receiver import Answer, Receiver

MAX_SECTION = 3000
MAX_HEADER = 150


def _escaped(text: str, limit: int) -> str:
    """Unescaped, `<!channel>` pings everyone."""
    return re.sub("&[a-z]*\u2026$", "\u2026", chat.cut(html.escape(text, quote=False), limit))


def _plain(text: str, limit: int = MAX_SECTION) -> dict[str, object]:
    return {"type": "plain_text", "text": _escaped(text, limit), "emoji": False}


def send(receiver: Receiver, notices: Sequence[Notice]) -> Answer:
    title = chat.title(notices)
    *sections, footer = chat.paragraphs(notices)
    link = notices[0].link_for_people
    open_it = [{"type": "mrkdwn", "text": f"<{html.escape(link, quote=False)}|Open the incident>"}] if link else []
    message = {
        "text": _escaped(f"{title}: {sections[0]}", MAX_SECTION),  # what a phone's notification shows
        "mrkdwn": False,
        "unfurl_links": False,
        "blocks": [
            {"type": "header", "text": _plain(title, MAX_HEADER)},
            *({"type": "section", "text": _plain(text)} for text in sections),
            {"type": "context", "elements": [_plain(footer.removesuffix(link).rstrip(", ") or "tfwatchd"), *open_it]},
        ],
    }
    return post(receiver.url, message, receiver.timeout_seconds)
