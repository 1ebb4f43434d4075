"""What each path answers, from the last snapshot."""

import gzip
import os
import re
import sqlite3
import threading
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.exposition import choose_encoder, gzip_accepted
from prometheus_client.metrics_core import Metric

from tfwatchd import __version__, bugs
from tfwatchd.core.incidents import Incident
from tfwatchd.core.snapshot import Outputs, Snapshot
from tfwatchd.daemon import logs, privacy, values
from tfwatchd.daemon.journal import Journal
from tfwatchd.daemon.replies import Refused, Reply, Request, Route
from tfwatchd.daemon.server import Server
from tfwatchd.daemon.settings import Settings
from tfwatchd.daemon.timelines import Timelines
from tfwatchd.store import database
from tfwatchd.store.codec import Unreadable
from tfwatchd.store.database import Record
from tfwatchd.views import explanations, incidents, metrics, pages, status, strict_json, terminal, totals, totals_text
from tfwatchd.views.history import MAX_POINTS, History

STALE_SECONDS = 30
PAGE_SIZE = 50
MAX_PAGE_SIZE = 500
MAX_SPARK_POINTS = 60


class Routes:
    def __init__(self, settings: Settings, journal: Journal, server: Server) -> None:
        self.snapshot: Snapshot | None = None
        self.details: Mapping[str, str] = {}  # of the last tick's new incidents, which may not be stored yet
        self.settings = settings
        self.reload_problem = ""
        self._journal = journal
        self._server = server
        self.history = History()
        self.missing_logdirs: tuple[str, ...] = ()
        self._timelines = Timelines(journal.writer.folder)
        self._started = time.monotonic()
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def table(self) -> dict[str, Route]:
        return {
            "/": self._shared(self._page),
            "/metrics": self._shared(self._metrics),
            "/healthz": self._health,
            "/readyz": self._readiness,
            "/api/v1/status": self._shared(self._status),
            "/api/v1/explain": self._shared(self._explain),
            "/api/v1/incidents": self._incidents,
            "/api/v1/timeline": self._timeline,
            "/api/v1/report": self._report,
            "/api/v1/history": self._history,
            **{f"/{name}": partial(_file, name) for name in pages.FILES},
        }

    def _shared(self, route: Route) -> Route:
        """One answer is made at a time, and serves all who waited for it. With 2,000 runs each takes some 20 MiB."""
        lock = threading.Lock()
        last: dict[tuple[str, str, int | None], tuple[float, Reply]] = {}

        def answer(request: Request) -> Reply:
            asked = time.monotonic()
            # What one user is shown must not serve another.
            key = request.headers.get("Accept", ""), request.headers.get("Accept-Encoding", ""), request.uid
            with lock:
                if key not in last or last[key][0] < asked:
                    last.clear()
                    reply = route(request)
                    last[key] = time.monotonic(), reply
                return last[key][1]

        return answer

    def collect(self) -> list[Metric]:
        snapshot = self.snapshot
        return metrics.families(snapshot, self.settings.scalars, self._outputs()) if snapshot else []

    def _metrics(self, request: Request) -> Reply:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return _packed(request, encode(self._registry), content_type)

    def _last_snapshot(self) -> Snapshot:
        if self.snapshot is None:
            raise Refused("starting")
        return self.snapshot

    def _has_stopped(self) -> bool:
        """Whether the loop has, so that the snapshot is old."""
        ticked = self.snapshot.frame.monotonic_seconds if self.snapshot else self._started
        return time.monotonic() - ticked > STALE_SECONDS + self.settings.interval

    def _health(self, _: Request) -> Reply:
        if self._has_stopped():
            raise Refused("the loop has stopped")
        return Reply(b"ok\n")

    def _readiness(self, request: Request) -> Reply:
        self._last_snapshot()
        return self._health(request)

    def _status(self, request: Request) -> Reply:
        notes = {"how_to_start": pages.HOW_TO_START, "old_readings": pages.OLD_READINGS if self._has_stopped() else ""}
        return _json(request, self._document(request) | notes)

    def _explain(self, request: Request) -> Reply:
        return _json(request, explanations.document(self._last_snapshot()))

    def _document(self, request: Request) -> dict[str, Any]:
        def describe(incident: Incident) -> dict[str, Any]:
            detail = self.details.get(incident.id) or self._journal.detail_of(incident)
            return self._incident_document(request, incident, detail, self._journal.actions_of(incident))

        return status.document(self._last_snapshot(), self.settings.scalars, self._outputs(), describe)

    def _incident_document(
        self, request: Request, incident: Incident, detail: str, actions: tuple[str, ...]
    ) -> dict[str, Any]:
        shown = privacy.for_reader(detail, incident, request.uid, self.settings)
        return incidents.document(incident, shown, actions)

    def _record_document(self, request: Request, record: Record) -> dict[str, Any]:
        """One that fires has a newer text than was stored."""
        firing = self.snapshot.incidents if self.snapshot else ()
        incident = next((newer for newer in firing if newer.id == record.incident.id), record.incident)
        return self._incident_document(request, incident, record.detail, record.actions)

    def _report(self, request: Request) -> Reply:
        now = time.time()
        try:
            since = now - values.seconds(request.query.get("since", "7d"))
        except ValueError:
            raise Refused("since must be a time, such as 7d", HTTPStatus.BAD_REQUEST) from None
        limit = _count(request, "limit", totals.LISTED, MAX_PAGE_SIZE)
        last = limit * _count(request, "page", 1, database.MAX_ACCOUNTS)
        try:
            bodies = database.accounts(self._journal.writer.folder, since)
            document, jobs = totals.of(bodies, since, now, "job", self.settings.gpu_hour_price, last)
        except (sqlite3.Error, Unreadable):
            raise Refused("the state directory cannot be read") from None
        page = totals_text.for_a_page(totals.with_jobs(document, jobs[last - limit :]))
        return _json(request, page | {"hostname": os.uname().nodename, "version": __version__})

    def _history(self, request: Request) -> Reply:
        points = _count(request, "points", MAX_POINTS, MAX_POINTS)
        if key := request.query.get("key"):
            return _json(request, self.history.of(key, points))
        return _json(request, {"steps_per_second": self.history.rates(min(points, MAX_SPARK_POINTS))})

    def _incidents(self, request: Request) -> Reply:
        limit = _count(request, "limit", PAGE_SIZE, MAX_PAGE_SIZE)
        if chosen := request.query.get("id"):
            return _json(request, strict_json.strict({"incidents": self._with_the_id(request, chosen), "next": None}))
        found = self._journal.writer.history(limit + 1, request.query.get("before", ""), request.query.get("key", ""))
        page = [self._record_document(request, record) for record in found[:limit]]
        return _json(request, {"incidents": page, "next": page[-1]["id"] if len(found) > len(page) else None})

    def _with_the_id(self, request: Request, chosen: str) -> list[dict[str, Any]]:
        record = self._record(chosen)
        if record is None:
            return []
        document = self._record_document(request, record)
        if request.query.get("timeline") != "0":
            document["timeline"] = self._timelines.replayed(record)
        return [document]

    def _timeline(self, request: Request) -> Reply:
        """A route of its own, so that a long replay does not use up a client's rate limit for the incidents' text."""
        if (record := self._record(request.query.get("id", ""))) is None:
            raise Refused("no such incident", HTTPStatus.NOT_FOUND)
        return _json(request, strict_json.strict(self._timelines.series(record, self.history)))

    def _record(self, chosen: str) -> Record | None:
        found = self._journal.writer.history(1, before=f"{chosen}!")
        return next((record for record in found if record.incident.id == chosen), None)

    def _outputs(self) -> Outputs:
        return replace(
            self._journal.report(),
            reload_problem=self.reload_problem,
            refused_requests=self._server.refused,
            dropped_log_lines=logs.dropped(),
            internal_errors=bugs.count(),
            logdirs=self.settings.logdirs,
            missing_logdirs=self.missing_logdirs,
            discovers=self.settings.discover,
        )

    def _page(self, request: Request) -> Reply:
        if request.headers.get("Accept") != "text/plain":
            return _file("index.html", request)
        return Reply(terminal.render(self._document(request)).encode())


def _file(name: str, _: Request) -> Reply:
    return Reply(pages.read(name).encode(), pages.FILES[name])


def _count(request: Request, name: str, default: int, most: int) -> int:
    text = request.query.get(name, str(default))
    if re.fullmatch(r"\d{1,8}", text) and 0 < int(text) <= most:
        return int(text)
    raise Refused(f"{name} must be from 1 to {most}", HTTPStatus.BAD_REQUEST)


def _json(request: Request, document: Mapping[str, Any]) -> Reply:
    return _packed(request, strict_json.encode(document), "application/json")


def _packed(request: Request, body: bytes, content_type: str) -> Reply:
    if gzip_accepted(request.headers.get("Accept-Encoding", "")):
        return Reply(gzip.compress(body, compresslevel=1), content_type, encoding="gzip")
    return Reply(body, content_type)
