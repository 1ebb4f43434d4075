"""`tfwatchd status`: what the running daemon sees."""

import http.client
import json
import ssl
from argparse import Namespace
from typing import Any

from tfwatchd.cli import output
from tfwatchd.core.errors import Failed
from tfwatchd.daemon import access, settings
from tfwatchd.daemon.settings import Settings
from tfwatchd.views import terminal

TIMEOUT_SECONDS = 5
STATUS_PATH = "/api/v1/status"
_REFUSALS: dict[int, str] = {
    http.HTTPStatus.UNAUTHORIZED: "wants credentials; pass the --config that it runs with",
    http.HTTPStatus.SERVICE_UNAVAILABLE: "is still starting; try again in a moment",
    http.HTTPStatus.TOO_MANY_REQUESTS: "gets too many requests; try again in a moment",
}


class NoDaemon(Failed):
    pass


def _connect(loaded: Settings) -> http.client.HTTPConnection:
    host, port = loaded.listen.reachable()
    if not loaded.tls_cert:
        return http.client.HTTPConnection(host, port, timeout=TIMEOUT_SECONDS)
    # The daemon's own certificate is trusted, and no other. It need not name localhost.
    try:
        context = ssl.create_default_context(cafile=loaded.tls_cert)
    except OSError as error:
        raise Failed(f"cannot read {loaded.tls_cert}: {error.strerror}") from None
    context.check_hostname = False
    context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
    return http.client.HTTPSConnection(host, port, timeout=TIMEOUT_SECONDS, context=context)


def fetch(loaded: Settings, path: str = STATUS_PATH) -> Any:
    address = loaded.listen
    connection = _connect(loaded)
    try:
        allowed = access.authorizations(loaded)
        headers = {"Authorization": allowed[0]} if allowed else {}
        connection.request("GET", path, headers=headers)
        reply = connection.getresponse()
        if reply.status in _REFUSALS:
            raise Failed(f"the daemon on {address} {_REFUSALS[reply.status]}")
        status = json.load(reply)
        if not isinstance(status, dict) or (path == STATUS_PATH and not {"verdicts", "alerts"} <= status.keys()):
            raise ValueError
    except OSError as error:
        reason = error.strerror or "timed out"
        raise NoDaemon(
            f"no daemon answers on {address} ({reason}); start tfwatchd run, or pass its --listen or --config"
        ) from None
    except (ValueError, http.client.HTTPException):
        raise Failed(f"what answers on {address} is not tfwatchd; pass --listen") from None
    finally:
        connection.close()
    return status


def main(options: Namespace) -> None:
    status = fetch(settings.of_command(options, secrets=settings.CREDENTIALS))
    output.answer(options.json, status, terminal.lines(status))
