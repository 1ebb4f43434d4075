"""What each path answers, from the last snapshot."""

import gzip
import time
from dataclasses import replace
from http import HTTPStatus

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.exposition import choose_encoder, gzip_accepted
from prometheus_client.metrics_core import Metric

from tfwatchd.core.snapshot import Outputs, Snapshot
from tfwatchd.daemon.journal import Journal
from tfwatchd.daemon.server import Reply, Request, Route
from tfwatchd.daemon.settings import Settings
from tfwatchd.views import incidents, metrics, status, terminal

STALE_SECONDS = 30
PAGE_SIZE, MAX_PAGE_SIZE = 50, 500
_STARTING = Reply(b"starting\n", status=HTTPStatus.SERVICE_UNAVAILABLE)


class Routes:
    def __init__(self, settings: Settings, journal: Journal) -> None:
        self.snapshot: Snapshot | None = None
        self.settings, self.reload_problem, self._journal = settings, "", journal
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
            "/api/v1/incidents": self._incidents,
        }

    def collect(self) -> list[Metric]:
        snapshot = self.snapshot
        return metrics.families(snapshot, self.settings.scalars, self._outputs()) if snapshot else []

    def _metrics(self, request: Request) -> Reply:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        body = encode(self._registry)
        if gzip_accepted(request.headers.get("Accept-Encoding", "")):
            return Reply(gzip.compress(body, compresslevel=1), content_type, encoding="gzip")
        return Reply(body, content_type)

    def _health(self, _: Request) -> Reply:
        ticked = self.snapshot.frame.monotonic_seconds if self.snapshot else self._started
        if time.monotonic() - ticked > STALE_SECONDS + self.settings.interval:
            return Reply(b"the loop has stopped\n", status=HTTPStatus.SERVICE_UNAVAILABLE)
        return Reply(b"ok\n")

    def _readiness(self, request: Request) -> Reply:
        return self._health(request) if self.snapshot else _STARTING

    def _status(self, _: Request) -> Reply:
        if self.snapshot is None:
            return _STARTING
        return Reply(
            status.encode(status.document(self.snapshot, self.settings.scalars, self._outputs())), "application/json"
        )

    def _incidents(self, request: Request) -> Reply:
        limit = request.query.get("limit", str(PAGE_SIZE))
        if not (limit.isdecimal() and len(limit) < 5 and 0 < int(limit) <= MAX_PAGE_SIZE):
            return Reply(f"limit must be from 1 to {MAX_PAGE_SIZE}\n".encode(), status=HTTPStatus.BAD_REQUEST)
        found = self._journal.keeper.history(int(limit) + 1, request.query.get("before", ""))
        page = [incidents.document(each.incident, each.detail) for each in found[: int(limit)]]
        following = page[-1]["id"] if len(found) > len(page) else None
        return Reply(status.encode({"incidents": page, "next": following}), "application/json")

    def _outputs(self) -> Outputs:
        return replace(self._journal.report(), reload_problem=self.reload_problem)

    def _page(self, _: Request) -> Reply:
        if self.snapshot is None:
            return _STARTING
        return Reply(terminal.render(status.document(self.snapshot, self.settings.scalars, self._outputs())).encode())
