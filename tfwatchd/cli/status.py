"""`tfwatchd status`: what the running daemon sees."""

import http.client
import json
import os
from argparse import Namespace
from typing import Any

from tfwatchd.daemon import settings
from tfwatchd.daemon.errors import Failed
from tfwatchd.daemon.values import Address
from tfwatchd.views import terminal

TIMEOUT_SECONDS = 5


def fetch(address: Address) -> Any:
    connection = http.client.HTTPConnection(address.url().removeprefix("http://"), timeout=TIMEOUT_SECONDS)
    try:
        connection.request("GET", "/api/v1/status")
        reply = connection.getresponse()
        if reply.status == http.HTTPStatus.SERVICE_UNAVAILABLE:
            raise Failed(f"the daemon on {address} is still starting; try again in a moment")
        status = json.load(reply)
        if not isinstance(status, dict) or not {"runs", "alerts", "sources"} <= status.keys():
            raise ValueError
    except OSError as error:
        reason = error.strerror or "timed out"
        raise Failed(f"no daemon answers on {address} ({reason}); start tfwatchd run, or pass --listen") from None
    except (ValueError, http.client.HTTPException):
        raise Failed(f"what answers on {address} is not tfwatchd; pass --listen") from None
    finally:
        connection.close()
    return status


def main(options: Namespace) -> None:
    status = fetch(settings.load(options.config, os.environ, vars(options), with_receivers=False).listen)
    print(json.dumps(status, indent=2) + "\n" if options.json else terminal.render(status), end="")
