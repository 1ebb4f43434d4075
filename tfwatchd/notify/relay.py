"""Every other service, through Apprise. It is large, so it runs in a child for each message."""

import json
import os
import re
import sys
from collections.abc import Sequence
from typing import Any
from urllib.parse import parse_qs, urlsplit

from tfwatchd.notify import chat, command, post
from tfwatchd.notify.notice import Notice
from tfwatchd.notify.receiver import Answer, Receiver

START_SECONDS = 30
# The least that any service takes is WeCom's 2,048 bytes.
MAX_BYTES = 1900
HOSTS = re.compile(
    r"(ptb\.|canary\.)?discord(app)?\.com|open\.feishu\.cn|open\.larksuite\.com|oapi\.dingtalk\.com|qyapi\.weixin\.qq\.com"
    r"|api\.telegram\.org|.+\.logic\.azure\.com|.+\.api\.powerplatform\.com"
)


def _apprise_url(url: str) -> str:
    """Apprise knows most services' own URLs, but not these."""
    parts = urlsplit(url) if url.startswith("https://") else urlsplit("")
    query = {name: values[0] for name, values in parse_qs(parts.query).items()}
    if parts.hostname == "open.feishu.cn":
        return f"feishu://{parts.path.rstrip('/').rpartition('/')[2]}"
    if parts.hostname == "oapi.dingtalk.com":
        return f"dingtalk://{query['secret'] + '@' if 'secret' in query else ''}{query.get('access_token', '')}"
    if parts.hostname == "api.telegram.org":
        chat_id = ":".join(query[name] for name in ("chat_id", "message_thread_id") if name in query)
        return f"tgram://{parts.path.removeprefix('/bot').partition('/')[0]}/{chat_id}"
    if "discord" in (parts.hostname or "") and (
        hook := re.fullmatch(r"/api(?:/v\d+)?/webhooks/(\d+/[\w-]+)/?", parts.path)
    ):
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
    request = json.dumps(
        {"url": _apprise_url(url), "seconds": seconds, **message}
    )  # not an argument, which all can see
    try:
        status, output = command.run([sys.executable, "-P", script], request, START_SECONDS + seconds, os.environ)
    except OSError as error:
        return {"said": f"cannot start Python: {error.strerror}"}
    last = output.strip().rpartition("\n")[2]
    return dict(json.loads(last)) if status == 0 else {"said": "it took too long" if status is None else last}


def knows(url: str) -> bool:
    return not _ask(url, 0).get("unknown")


def send(receiver: Receiver, notices: Sequence[Notice]) -> Answer:
    title = _inert(chat.title(notices), receiver.url)
    parts = [_inert(each, receiver.url) for each in chat.paragraphs(notices)]
    room = MAX_BYTES - len(title.encode())
    for limit in range(room, 0, -50):  # the longest give way, so that the advice is never lost
        if len((body := "\n\n".join(chat.cut(each, limit) for each in parts)).encode()) <= room:
            break
    level = "info" if notices[0].account else "success" if notices[0].ended_wall_time else "failure"
    told = _ask(receiver.url, receiver.timeout_seconds, title=title, body=body, level=level)
    if "reply" in told:
        status, retry_after, said = told["reply"]
        if not (answer := post.judge(status, retry_after, said, receiver.url)).delivered:
            return answer
    text = answer.text if "reply" in told and told["sent"] else told.get("failure") or told.get("said") or "sent"
    return Answer(text, told.get("sent", False), retry=not told.get("unknown"))
