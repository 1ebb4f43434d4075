"""Every other service, through Apprise. It is large, so it runs in a child for each message."""

import json
import os
import re
import sys
from collections.abc import Sequence
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from tfwatchd.notify import chat, command, post
from tfwatchd.notify.notice import Notice
from tfwatchd.notify.receiver import Answer, Receiver

START_SECONDS = 30
# The least that any service takes is WeCom's 2,048 bytes.
MAX_BYTES = 1900
HOSTS = re.compile(
    r"(ptb\.|canary\.)?discord(app)?\.com|open\.feishu\.cn|open\.larksuite\.com|oapi\.dingtalk\.com|qyapi\.weixin\.qq\.com"
    r"|ntfy\.sh|api\.telegram\.org|.+\.logic\.azure\.com|.+\.api\.powerplatform\.com"
)
# Apprise takes URLs that urlsplit refuses, as with a bracket in a password.
_ON_LOOPBACK = re.compile(r"\w+://([^/]*@)?(localhost|127(\.\d+){3}|\[::1\])(:\d+)?([/?]|$)", re.IGNORECASE)


def _apprise_url(url: str) -> str:
    """Apprise knows most services' own URLs, but not these."""
    parts = urlsplit(url) if url.startswith("https://") else urlsplit("")
    query = dict(reversed(parse_qsl(parts.query)))  # the first of a name counts
    if parts.hostname == "open.feishu.cn":
        return f"feishu://{parts.path.rstrip('/').rpartition('/')[2]}"
    if parts.hostname == "oapi.dingtalk.com":
        return f"dingtalk://{query['secret'] + '@' if 'secret' in query else ''}{query.get('access_token', '')}"
    if parts.hostname == "api.telegram.org":
        chat_id = ":".join(query[name] for name in ("chat_id", "message_thread_id") if name in query)
        return f"tgram://{parts.path.removeprefix('/bot').partition('/')[0]}/{chat_id}"
    hook = re.fullmatch(r"/api(?:/v\d+)?/webhooks/(\d+/[\w-]+)/?", parts.path)
    if hook and "discord" in (parts.hostname or ""):
        return f"discord://{hook[1]}/?{parts.query.replace('thread_id=', 'thread=')}".removesuffix("?")
    return url


def _inert(text: str, url: str) -> str:
    """A space of no width keeps @everyone and <at ...> from pinging. Discord renders Markdown even in plain text."""
    if url.startswith("mailto"):
        return text
    if "discord" in url.partition("/api/")[0]:
        text = re.sub(r"([\\*_~`|\[\]])", r"\\\1", text)
    return re.sub("([@<])", "\\1\u200b", text)


def _ask(url: str, seconds: float, **message: str) -> dict[str, Any]:
    script = os.path.join(os.path.dirname(__file__), "relay_child.py")
    # It is no argument, since all can see those.
    request = json.dumps({"url": _apprise_url(url), "seconds": seconds, **message})
    environment = dict(os.environ)
    if _ON_LOOPBACK.match(url):
        environment["no_proxy"] = "*"
    try:
        status, last = command.run([sys.executable, "-P", script], request, START_SECONDS + seconds, environment)
    except OSError as error:
        return {"said": f"cannot start Python: {error.strerror}"}
    if status is None:
        return {"said": "it took too long"}
    return dict(json.loads(last)) if status == 0 else {"said": last}


def knows(url: str) -> bool:
    return not _ask(url, 0).get("unknown")


def _body(paragraphs: Sequence[str], max_bytes: int) -> str:
    """The longest give way, so that the advice is never lost."""
    for limit in range(max_bytes, 0, -50):
        body = "\n\n".join(chat.cut(paragraph, limit) for paragraph in paragraphs)
        if len(body.encode()) <= max_bytes:
            break
    return body


def _level(notice: Notice) -> str:
    if notice.account:
        return "info"
    return "success" if notice.ended_wall_time else "failure"


def send(receiver: Receiver, notices: Sequence[Notice]) -> Answer:
    title = _inert(chat.title(notices), receiver.url)
    paragraphs = [_inert(paragraph, receiver.url) for paragraph in chat.paragraphs(notices)]
    body = _body(paragraphs, MAX_BYTES - len(title.encode()))
    result = _ask(receiver.url, receiver.timeout_seconds, title=title, body=body, level=_level(notices[0]))
    if "reply" in result:
        status, retry_after, said = result["reply"]
        answer = post.judge(status, retry_after, said, receiver.url)
        if result["sent"] or not answer.delivered:
            return answer
    text = result.get("failure") or result.get("said") or "sent"
    return Answer(text, result.get("sent", False), retry=not result.get("unknown"))
