"""What each path answers, from the last snapshot."""

import gzip
import time
from collections.abc import Callable, Mapping
from email.message import Message
from http import HTTPStatus

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.exposition import choose_encoder, gzip_accepted
from prometheus_client.metrics_core import Metric

from tfwatchd.core.snapshot import Snapshot
from tfwatchd.daemon.server import Reply, Route
from tfwatchd.daemon.settings import Settings
from tfwatchd.views import metrics, status, terminal

STALE_SECONDS = 30
_STARTING = Reply(b"starting\n", status=HTTPStatus.SERVICE_UNAVAILABLE)


class Routes:
    def __init__(self, settings: Settings, deliveries: Callable[[], Mapping[str, int]]) -> None:
        self.snapshot: Snapshot | None = None
        self._settings, self._deliveries = settings, deliveries
        self._started = time.monotonic()
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def table(self) -> dict[str, Route]:
        return {
            "/": self._page,
            "/metrics": self._metrics,
            "/healthz": self._health,
            "/readyz": self._readiness,
            "/api/v1/status": self._status,
        }

    def collect(self) -> list[Metric]:
        snapshot = self.snapshot
        return metrics.families(snapshot, self._settings.scalars, self._deliveries()) if snapshot else []

    def _metrics(self, headers: Message) -> Reply:
        encode, content_type = choose_encoder(headers.get("Accept", ""))
        body = encode(self._registry)
        if gzip_accepted(headers.get("Accept-Encoding", "")):
            return Reply(gzip.compress(body, compresslevel=1), content_type, encoding="gzip")
        return Reply(body, content_type)

    def _health(self, _: Message) -> Reply:
        ticked = self.snapshot.frame.monotonic_seconds if self.snapshot else self._started
        if time.monotonic() - ticked > STALE_SECONDS + self._settings.interval:
            return Reply(b"the loop has stopped\n", status=HTTPStatus.SERVICE_UNAVAILABLE)
        return Reply(b"ok\n")

    def _readiness(self, headers: Message) -> Reply:
        return self._health(headers) if self.snapshot else _STARTING

    def _status(self, _: Message) -> Reply:
        if self.snapshot is None:
            return _STARTING
        return Reply(status.encode(status.document(self.snapshot, self._settings.scalars)), "application/json")

    def _page(self, _: Message) -> Reply:
        if self.snapshot is None:
            return _STARTING
        return Reply(terminal.render(status.document(self.snapshot, self._settings.scalars)).encode())
