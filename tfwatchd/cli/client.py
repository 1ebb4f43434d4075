"""Asks one daemon over HTTP."""

import http.client
import json
import ssl
from argparse import Namespace
from contextlib import closing, nullcontext, suppress
from http import HTTPStatus
from typing import Any

from tfwatchd.core.errors import Failed
from tfwatchd.core.text import clean
from tfwatchd.daemon import access
from tfwatchd.daemon.settings import Settings

TIMEOUT_SECONDS = 5
MAX_REPLY_BYTES = 32 << 20
STATUS_PATH = "/api/v1/status"
_REFUSALS: dict[int, str] = {
    HTTPStatus.UNAUTHORIZED: "wants credentials; pass the --config that it runs with",
    HTTPStatus.FORBIDDEN: "refuses the request ({})",
    HTTPStatus.SERVICE_UNAVAILABLE: "is not ready ({}); try again in a moment",
    HTTPStatus.TOO_MANY_REQUESTS: "gets too many requests; try again in a moment",
}
# Python's words for these errors, where they do not help.
_REASONS: dict[type, str] = {
    TimeoutError: "timed out",
    ssl.SSLError: "TLS failed, so it may not use TLS",
    ssl.SSLCertVerificationError: "its certificate is not in tls_cert",
    **dict.fromkeys((ConnectionResetError, http.client.RemoteDisconnected), "it hung up, so it may need TLS"),
}


class NoAnswer(Failed):
    def __init__(self, message: str, predicate: str) -> None:
        super().__init__(message)
        self.predicate = predicate  # the same, to follow a host's name


class NoDaemon(NoAnswer):
    pass


def if_there_is_a_daemon(options: Namespace) -> nullcontext[None] | suppress:
    """With none, the command goes on after the block. But --listen asks for that daemon and nothing else."""
    return nullcontext() if options.listen else suppress(NoDaemon)


def _trusting(certificate: str) -> ssl.SSLContext:
    """The daemon's own certificate is trusted, and no other. It need not name localhost."""
    try:
        context = ssl.create_default_context(cafile=certificate)
    except OSError as error:
        raise Failed(f"cannot read {certificate}: {error.strerror}") from None
    context.check_hostname = False
    context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def _connect(loaded: Settings) -> http.client.HTTPConnection:
    host, port = loaded.listen.reachable()
    if not loaded.tls_cert:
        return http.client.HTTPConnection(host, port, timeout=TIMEOUT_SECONDS)
    return http.client.HTTPSConnection(host, port, timeout=TIMEOUT_SECONDS, context=_trusting(loaded.tls_cert))


def get(loaded: Settings, path: str) -> bytes:
    address = loaded.listen
    headers = dict(zip(["Authorization"], access.authorizations(loaded), strict=False))
    try:
        with closing(_connect(loaded)) as connection:
            connection.request("GET", path, headers=headers)
            with connection.getresponse() as reply:
                body = reply.read(MAX_REPLY_BYTES)
    except OSError as error:
        reason = _REASONS.get(type(error), error.strerror)
        message = f"no daemon answers on {address} ({reason}); start tfwatchd run, or pass its --listen or --config"
        raise NoDaemon(message, f"does not answer ({reason})") from None
    if reply.status in _REFUSALS:
        refusal = _REFUSALS[reply.status].format(clean(body[:80].decode(errors="replace").strip()))
        raise NoAnswer(f"the daemon on {address} {refusal}", refusal)
    return body


def fetch(loaded: Settings, path: str = STATUS_PATH) -> Any:
    try:
        document = json.loads(get(loaded, path))
        if not isinstance(document, dict) or (path == STATUS_PATH and not {"verdicts", "alerts"} <= document.keys()):
            raise ValueError
    except (ValueError, RecursionError, http.client.HTTPException):
        raise NoAnswer(f"what answers on {loaded.listen} is not tfwatchd; pass --listen", "is not tfwatchd") from None
    return document
