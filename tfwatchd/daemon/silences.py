"""The silences that users have asked for. A user may silence only their own jobs."""

import threading
import time
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

from tfwatchd.core.errors import BadSettings, Failed
from tfwatchd.core.judge.case import title
from tfwatchd.core.silences import Silence
from tfwatchd.core.snapshot import Snapshot
from tfwatchd.store import codec
from tfwatchd.store.writer import StateWriter
from tfwatchd.views import choice

KIND = "silence"
MAX_SECONDS = 90 * 86400
MAX_OF_A_USER = 200


class Silences:
    def __init__(self, writer: StateWriter) -> None:
        self._writer = writer
        self._lock = threading.Lock()
        self._all = {silence.key: silence for silence in writer.notes(KIND, Silence).values()}

    def active(self) -> tuple[Silence, ...]:
        with self._lock:
            for silence in list(self._all.values()):
                if silence.until <= time.time():
                    self._end(silence)
            return tuple(self._all.values())

    def answer(self, request: Mapping[str, Any], user: str, is_operator: bool, snapshot: Snapshot) -> dict[str, Any]:
        """Raises Failed."""

        def own(silences: Iterable[Silence]) -> list[Silence]:
            return [silence for silence in silences if is_operator or silence.user == user]

        visible = own(self.active())
        if request["job"] is None:
            return {"silences": list(map(asdict, visible))}
        wanted = str(request["job"])
        path = str(request["path"])
        if request["end"]:
            if not choice.matching(_as_jobs(visible), wanted, path):
                raise BadSettings(f"no silence matches {wanted!r}; tfwatchd silence lists them")
            chosen = choice.job(_as_jobs(visible), wanted, path)["silence"]
            with self._lock:
                self._end(chosen)
        else:
            found = _candidates(snapshot, user, time.time() + min(MAX_SECONDS, float(request["seconds"])))
            own_jobs = _as_jobs(own(found))
            if choice.matching(_as_jobs(found), wanted, path) and not choice.matching(own_jobs, wanted, path):
                raise Failed(f"{wanted!r} is not a job of {user}; only its owner or root may silence it")
            chosen = choice.job(own_jobs, wanted, path)["silence"]
            if not is_operator and len(visible) >= MAX_OF_A_USER:
                raise Failed(f"{user} has {MAX_OF_A_USER} silences already; end some with --end")
            with self._lock:
                self._begin(chosen)
        self._writer.settle()
        return {"silences": [asdict(chosen)]}

    def _begin(self, silence: Silence) -> None:
        self._all.pop(silence.key, None)  # the newest is listed last
        self._all[silence.key] = silence
        self._writer.put("notes", f"{KIND}/{silence.key}", (KIND, codec.encode(silence)))

    def _end(self, silence: Silence) -> None:
        self._all.pop(silence.key, None)
        self._writer.put("notes", f"{KIND}/{silence.key}", None)


def _as_jobs(silences: Iterable[Silence]) -> list[dict[str, Any]]:
    """In the form that `choice` chooses from."""
    return [{"pid": silence.pid, "run": silence.run, "name": silence.title, "silence": silence} for silence in silences]


def _candidates(snapshot: Snapshot, by: str, until: float) -> list[Silence]:
    """Live jobs, dead ones whose alert still fires, and runs whose job is not visible."""
    found = {}
    for job in snapshot.jobs:
        reading = job.reading
        found[reading.key] = Silence(
            title(reading, job.run), reading.key, reading.pid, job.run, reading.owner.user, by, until
        )
    live_runs = {job.run for job in snapshot.jobs} - {""}
    for incident in snapshot.incidents:
        finding = incident.finding
        labels = dict(finding.labels)
        key = finding.about.job_key
        if key and key not in found and finding.run not in live_runs:
            called = f"{labels.get('name', 'a job')} ({finding.run or f'pid {finding.pid}'})"
            found[key] = Silence(called, key, finding.pid, finding.run, labels.get("user", ""), by, until)
    covered = {silence.run for silence in found.values()}
    of_runs = [Silence(run.path, "", None, run.path, "", by, until) for run in snapshot.runs if run.path not in covered]
    return [*found.values(), *of_runs]
