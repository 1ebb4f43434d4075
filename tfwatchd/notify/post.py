"""One HTTP POST, and whether to try it again. The URL is often the secret, so no error quotes it."""

import base64
import http.client
import ipaddress
import urllib.error
import urllib.request
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from tfwatchd import __version__

TIMEOUT_SECONDS = 10


class Failure(NamedTuple):
    reason: str
    retry: bool
    retry_after_seconds: float = 0


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would repeat the POST as a GET with no body, and a lost alert would look delivered."""

    def redirect_request(self, *_: object) -> None:
        return None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def post(url: str, body: bytes) -> Failure | None:
    parts = urlsplit(url)
    headers = {"Content-Type": "application/json", "User-Agent": f"tfwatchd/{__version__}"}
    if parts.username is not None:
        credentials = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        headers["Authorization"] = "Basic " + base64.b64encode(credentials.encode()).decode()
        url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    proxies = urllib.request.ProxyHandler({} if _is_loopback(parts.hostname or "") else None)
    opener = urllib.request.build_opener(_NoRedirects, proxies)
    try:
        with opener.open(urllib.request.Request(url, body, headers), timeout=TIMEOUT_SECONDS):
            return None
    except urllib.error.HTTPError as error:
        with error:
            wait = error.headers.get("Retry-After", "")
        retry = error.code >= 500 or error.code in (408, 429)
        return Failure(f"it answered {error.code}", retry, float(wait) if wait.isdecimal() else 0)
    except urllib.error.URLError as error:
        return Failure(str(error.reason), retry=True)
    except (OSError, http.client.HTTPException, ValueError) as error:
        return Failure(type(error).__name__, retry=True)
