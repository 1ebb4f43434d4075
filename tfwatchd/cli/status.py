"""`tfwatchd status`: what the running daemon sees."""

import http.client
import json
import os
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
        if reply.status == http.HTTPStatus.UNAUTHORIZED:
            raise Failed(f"the daemon on {address} wants credentials; pass the --config that it runs with")
        if reply.status == http.HTTPStatus.SERVICE_UNAVAILABLE:
            raise Failed(f"the daemon on {address} is still starting; try again in a moment")
        if reply.status == http.HTTPStatus.TOO_MANY_REQUESTS:
            raise Failed(f"the daemon on {address} gets too many requests; try again in a moment")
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
    status = fetch(settings.load(options.config, os.environ, vars(options), secrets=settings.CREDENTIALS))
    if options.json:
        print(json.dumps(status, indent=2))
    else:
        output.show(terminal.lines(status))
