"""One HTTP request, and whether to try it again."""

import base64
import contextlib
import email.utils
import http.client
import ipaddress
import json
import re
import socket
import threading
import time
import urllib.error
import urllib.request
from typing import Any
from urllib.parse import unquote, urlsplit

from tfwatchd import __version__
from tfwatchd.notify.receiver import Answer

MAX_BODY_BYTES = 4096


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would repeat the POST as a GET with no body, and a lost alert would look delivered."""

    def redirect_request(self, *_: object) -> None:
        return None


class _Deadline(urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
    """urllib's timeout is for each read, so a reply that trickles would never meet it."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.has_passed = False
        self.timer = threading.Timer(seconds, self._cut)
        self.timer.daemon = True
        self._connections: list[http.client.HTTPConnection] = []
        self._sockets: list[socket.socket] = []  # a connection forgets its own once the headers have come

    def do_open(self, http_class: Any, req: urllib.request.Request, **options: Any) -> http.client.HTTPResponse:
        connections = self._connections
        sockets = self._sockets

        class Connection(http_class):  # type: ignore[misc]
            def connect(self) -> None:
                connections.append(self)
                super().connect()
                sockets.append(self.sock)

        return super().do_open(Connection, req, **options)

    def _cut(self) -> None:
        self.has_passed = True
        for open_socket in filter(None, (*self._sockets, *(connection.sock for connection in self._connections))):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(open_socket, socket.SHUT_RDWR)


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
    deadline = _Deadline(timeout_seconds)
    opener = urllib.request.build_opener(_NoRedirects, proxies, deadline)
    deadline.timer.start()
    try:
        try:
            reply = opener.open(urllib.request.Request(url, body, headers), timeout=timeout_seconds)
        except urllib.error.HTTPError as error:
            reply = error
        text = ""
        with reply, contextlib.suppress(OSError, http.client.HTTPException):  # its status is its answer
            text = reply.read(MAX_BODY_BYTES).decode(errors="replace")
        return judge(reply.status, reply.headers.get("Retry-After", ""), text, url)
    except (OSError, http.client.HTTPException, ValueError) as error:
        reason = str(getattr(error, "reason", error)) if isinstance(error, OSError) else type(error).__name__
        return Answer("timed out" if deadline.has_passed else reason, retry=True)
    finally:
        deadline.timer.cancel()


def judge(status: int, retry_after: str, body: str, url: str) -> Answer:
    text = f"{status} {body}".strip()
    if 200 <= status < 300:
        return _judge_body(text, body) if _CODES_IN_BODY.match(url) else Answer(text, delivered=True)
    if 300 <= status < 400:
        return Answer(f"{status}, a redirect, which is not followed")
    return Answer(text, retry=status >= 500 or status in (408, 429), retry_after_seconds=_seconds(retry_after))


# Feishu's, DingTalk's and WeCom's codes for too many messages, with how long each then bars a sender.
_BARRED_SECONDS = {11232: 60, 130101: 600, 410100: 600, 45009: 60}
_CODES_IN_BODY = re.compile(
    r"(feishu|lark|dingtalk|wecombot)://|https://(open\.(feishu\.cn|larksuite\.com)|oapi\.dingtalk\.com|qyapi\.weixin\.qq\.com)/"
)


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
