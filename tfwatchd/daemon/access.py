"""Who may read from the server: TLS, credentials, and on loopback the Host header."""

import base64
import hmac
import logging
import os
import ssl
from email.message import Message
from http import HTTPStatus
from urllib.parse import urlsplit

from tfwatchd.core.errors import BadSettings
from tfwatchd.daemon.replies import Refused
from tfwatchd.daemon.settings import Settings
from tfwatchd.notify.post import is_loopback

log = logging.getLogger(__name__)

# Probes carry no credentials, and learn nothing.
OPEN_PATHS = ("/healthz", "/readyz")
_PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Real-IP", "Via")


def authorizations(settings: Settings) -> list[str]:
    """The values of the Authorization header that are let in."""
    found = []
    if settings.bearer_token:
        found.append(f"Bearer {settings.bearer_token}")
    if settings.basic_auth:
        found.append(f"Basic {base64.b64encode(settings.basic_auth.encode()).decode()}")
    return found


def is_url_private(settings: Settings, listens_outside: bool) -> bool:
    """Whether a browser on another machine cannot open the daemon's address. It cannot send a bearer token."""
    needs_a_token = settings.bearer_token and not settings.basic_auth
    return not settings.external_url and bool(needs_a_token or not listens_outside)


def is_direct(headers: Message) -> bool:
    """False if the local user who connects asks for someone else: as a proxy, or as the browser of a foreign page."""
    return is_loopback(_host(headers)) and not any(name in headers for name in _PROXY_HEADERS)


def _host(headers: Message) -> str:
    """Empty if it is malformed."""
    header = str(headers.get("Host", "localhost"))
    try:
        return "" if "@" in header else urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""


class Access:
    def __init__(self, settings: Settings) -> None:
        """Raises BadSettings."""
        self._allowed = [header.encode() for header in authorizations(settings)]
        self.challenge = 'Basic realm="tfwatchd"' if settings.basic_auth else "Bearer"
        self._checks_host = is_loopback(settings.listen.host)
        self._own_host = urlsplit(settings.external_url).hostname
        self._files = [settings.tls_cert, settings.tls_key] if settings.tls_cert else []
        self._loaded_times = self._modified_times()
        self._context = self._load() if self._files else None
        if not self._checks_host and not self._allowed:
            log.warning("anyone who can reach %s can read it; set bearer_token or basic_auth", settings.listen)

    def context(self) -> ssl.SSLContext | None:
        """A renewed certificate is taken up without a reload."""
        if (times := self._modified_times()) != self._loaded_times:
            self._loaded_times = times
            try:
                self._context = self._load()
            except BadSettings as error:
                log.warning("%s; the earlier certificate stays", error)
        return self._context

    def check(self, path: str, headers: Message) -> None:
        """Raises Refused."""
        # A web page can point its own name at 127.0.0.1, and then read what listens there.
        host = _host(headers)
        if self._checks_host and not (is_loopback(host) or host == self._own_host):
            raise Refused("this Host is not ours; behind a proxy, set external_url", HTTPStatus.FORBIDDEN)
        scheme, _, secret = str(headers.get("Authorization", "")).partition(" ")
        given = f"{scheme.title()} {secret.strip()}".encode(errors="replace")
        is_known = any(hmac.compare_digest(given, allowed) for allowed in self._allowed)
        if self._allowed and path not in OPEN_PATHS and not is_known:
            raise Refused("credentials are needed", HTTPStatus.UNAUTHORIZED)

    def _modified_times(self) -> list[int]:
        return [os.stat(path).st_mtime_ns if os.path.exists(path) else 0 for path in self._files]

    def _load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        certificate, key = self._files
        try:
            context.load_cert_chain(certificate, key, password="")  # or OpenSSL would ask at the terminal
        except ssl.SSLError:
            raise BadSettings(f"{certificate} and {key} are not a PEM certificate and its unencrypted key") from None
        except OSError as error:
            raise BadSettings(f"cannot read {certificate} or {key}: {error.strerror}") from None
        return context
