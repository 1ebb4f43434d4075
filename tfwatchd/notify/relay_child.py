"""Sends one message through Apprise: JSON in, one line of JSON out. With no body it only checks the URL."""

import json
import logging
import sys
from typing import Any

import apprise
import requests


def main() -> None:
    request = json.load(sys.stdin)
    outcome: dict[str, Any] = {}
    send = requests.Session.send

    # Apprise says only yes or no, and says yes to DingTalk's and WeCom's errors.
    def send_and_listen(session: requests.Session, prepared: Any, **options: Any) -> requests.Response:
        if request["url"].startswith("dingtalk:"):
            prepared.url = prepared.url.replace("%25", "%")  # Apprise encodes the signature twice
        try:
            reply = send(session, prepared, **options | {"timeout": request["seconds"]})
        except requests.RequestException as error:
            outcome["failure"] = str(getattr(error.args[0], "reason", None) or type(error).__name__)
            raise
        outcome["reply"] = [reply.status_code, reply.headers.get("Retry-After", ""), reply.text[:1000]]
        return reply

    class Listener(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            outcome["said"] = record.getMessage()[:500]

    requests.Session.send = send_and_listen  # type: ignore[method-assign, assignment]
    logging.getLogger("apprise").addHandler(Listener(logging.WARNING))
    asset = apprise.AppriseAsset(app_id="tfwatchd", app_desc="tfwatchd", http_redirects=False, async_mode=False)
    asset.image_url_mask = ""
    asset.image_url_logo = ""
    services = apprise.Apprise(asset=asset)
    service = services.instantiate(request["url"], asset=asset)
    if service is None or not services.add(service):
        outcome = {"unknown": True, "said": "Apprise does not know this URL"}
    elif "body" in request:
        result = services.notify(request["body"], request["title"], request["level"], apprise.NotifyFormat.TEXT)
        outcome["sent"] = bool(result)
    print("\n" + json.dumps(outcome))


if __name__ == "__main__":
    main()
