"""One HTTP request, and whether to try it again."""

import base64
import email.utils
import http.client
import ipaddress
import json
import time
import urllib.error
import urllib.request
from urllib.parse import unquote, urlsplit

from tfwatchd import __version__
from tfwatchd.notify.receiver import Answer

MAX_BODY_BYTES = 4096


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would repeat the POST as a GET with no body, and a lost alert would look delivered."""

    def redirect_request(self, *_: object) -> None:
        return None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def post(url: str, document: object, timeout_seconds: float, token: str = "") -> Answer:
    """With no document it is a GET."""
    parts = urlsplit(url)
    headers = {"Content-Type": "application/json", "User-Agent": f"tfwatchd/{__version__}"}
    if parts.username is not None:
        credentials = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        headers["Authorization"] = "Basic " + base64.b64encode(credentials.encode()).decode()
        url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    if token:
        headers["Authorization"] = f"Bearer {token}"
    body = None if document is None else json.dumps(document, ensure_ascii=False).encode(errors="replace")
    proxies = urllib.request.ProxyHandler({} if is_loopback(parts.hostname or "") else None)
    opener = urllib.request.build_opener(_NoRedirects, proxies)
    try:
        try:
            reply = opener.open(urllib.request.Request(url, body, headers), timeout=timeout_seconds)
        except urllib.error.HTTPError as error:
            reply = error
        with reply:
            text = reply.read(MAX_BODY_BYTES).decode(errors="replace")
            return judge(reply.status, reply.headers.get("Retry-After", ""), text)
    except urllib.error.URLError as error:
        return Answer(str(error.reason), retry=True)
    except (OSError, http.client.HTTPException, ValueError) as error:
        return Answer(str(error) if isinstance(error, OSError) else type(error).__name__, retry=True)


def judge(status: int, retry_after: str, body: str) -> Answer:
    text = f"{status} {body}".strip()
    if 200 <= status < 300:
        return _judge_body(text, body)
    if 300 <= status < 400:
        return Answer(f"{status}, a redirect, which is not followed")
    return Answer(text, retry=status >= 500 or status in (408, 429), retry_after_seconds=_seconds(retry_after))


# Feishu's, DingTalk's and WeCom's codes for too many messages, with how long each then bars a sender.
_BARRED_SECONDS = {11232: 60, 130101: 600, 45009: 60}


def _judge_body(text: str, body: str) -> Answer:
    """Those three report errors inside a 200."""
    try:
        said = json.loads(body)
        code = said.get("errcode") or ("msg" in said and said.get("code"))
    except (ValueError, AttributeError, RecursionError):
        code = 0
    if not isinstance(code, int) or code == 0 or 200 <= code < 300:
        return Answer(text, delivered=True)
    return Answer(text, retry=code in _BARRED_SECONDS or code == -1, retry_after_seconds=_BARRED_SECONDS.get(code, 0))


def _seconds(retry_after: str) -> float:
    if retry_after.replace(".", "", 1).isdecimal():
        return float(retry_after)
    try:
        return max(0, email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time())
    except (ValueError, OverflowError):
        return 0
