"""A real Prometheus and Alertmanager on the settings that ship, and hosts that are played from recordings."""

import contextlib
import json
import re
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import urlencode

import yaml
from prometheus_client import generate_latest

from tests.lab import keep
from tests.support.rig import REPOSITORY, free_port, get
from tfwatchd.core import engine
from tfwatchd.core.snapshot import Outputs
from tfwatchd.core.thresholds import Thresholds
from tfwatchd.views import metrics

SHIPPED = REPOSITORY / "deploy" / "prometheus"
# Only the waits change.
HURRIED = {
    ": 15s": ": 1s",
    ": 60s": ": 4s",
    "for: 45s": "for: 3s",
    "interval: 1m": "interval: 2s",
    "offset 1m": "offset 2s",
}


class Monitoring:
    def __init__(self, rig, targets, changes=HURRIED, more_scrapes=()):
        """Each of `more_scrapes` is what differs from the shipped scrape."""
        folder, self.port, port = rig.folder / "monitoring", free_port(), free_port()
        folder.mkdir()
        self._alertmanager = f"http://127.0.0.1:{port}"
        changes = changes | {"127.0.0.1:9093": f"127.0.0.1:{port}", "https://alerts.example.org/hook": rig.receiver.url}
        for path in SHIPPED.iterdir():
            text = re.sub("|".join(map(re.escape, changes)), lambda match: changes[match[0]], path.read_text())
            (folder / path.name).write_text(text)
        config = yaml.safe_load((folder / "prometheus.yml").read_text())
        config["scrape_configs"] += [config["scrape_configs"][0] | scrape for scrape in more_scrapes]
        (folder / "prometheus.yml").write_text(json.dumps(config))
        (folder / "targets.yml").write_text(json.dumps(targets))
        flags = ["--config.file=alertmanager.yml", "--storage.path=alerts", f"--web.listen-address=127.0.0.1:{port}"]
        rig.spawn("alertmanager", ["prometheus-alertmanager", *flags, "--cluster.listen-address="], cwd=folder)
        flags = [
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address=127.0.0.1:{self.port}",
        ]
        self.process = rig.spawn("prometheus", ["prometheus", *flags], cwd=folder)

    def api(self, path, **query):
        return json.loads(get(f"http://127.0.0.1:{self.port}/api/v1/{path}?{urlencode(query)}"))["data"]

    def states(self, alertname):
        """What Alertmanager does with that alert of each host."""
        alerts = json.loads(get(f"{self._alertmanager}/api/v2/alerts?filter=alertname={alertname}"))
        return {alert["labels"]["instance"]: alert["status"]["state"] for alert in alerts}

    def inhibited(self):
        """How many alerts are, by their name and group."""
        alerts = json.loads(get(f"{self._alertmanager}/api/v2/alerts?active=false"))
        return Counter((alert["labels"]["alertname"], alert["labels"]["group"]) for alert in alerts)

    def values(self, expression):
        """Empty until it has started."""
        with contextlib.suppress(OSError):
            return [float(each["value"][1]) for each in self.api("query", query=expression)["result"]]
        return []


def target(url, **labels):
    return {"targets": [url.partition("//")[2]], "labels": labels}


def snapshots(name):
    state = engine.State()
    for frame in keep.load(name):
        state, snapshot, _ = engine.step(state, frame, Thresholds())
        yield snapshot


def scrape_of(snapshot):
    return generate_latest(SimpleNamespace(collect=lambda: metrics.families(snapshot, (), Outputs())))


def serve(rig, body_of, encoding="identity"):
    """`body_of` gets the path of a scrape."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = body_of(self.path)
            self.send_response(200)
            self.send_header("Content-Encoding", encoding)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    ThreadingHTTPServer.request_queue_size = 256
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    rig.on_close(lambda: (server.shutdown(), server.server_close()))
    return f"http://127.0.0.1:{server.server_port}"
