"""The silences that users have asked for. A user may silence only their own jobs."""

import threading
import time
from collections.abc import Mapping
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
MAX_SECONDS, MAX_OF_A_USER = 90 * 86400, 200


class Silences:
    def __init__(self, writer: StateWriter) -> None:
        self._writer, self._lock = writer, threading.Lock()
        self._all = {each.key: each for each in writer.notes(KIND, Silence).values()}

    def active(self) -> tuple[Silence, ...]:
        with self._lock:
            for over in [each for each in self._all.values() if each.until <= time.time()]:
                self._set(over.key, None)
            return tuple(self._all.values())

    def answer(self, request: Mapping[str, Any], user: str, is_operator: bool, snapshot: Snapshot) -> dict[str, Any]:
        """Raises Failed."""
        visible = [each for each in self.active() if is_operator or each.user == user]
        if request["job"] is None:
            return {"silences": list(map(asdict, visible))}
        until = time.time() + min(MAX_SECONDS, float(request["seconds"]))
        found = visible if request["end"] else _candidates(snapshot, user, until)
        wanted, path = str(request["job"]), str(request["path"])
        named = [{"pid": each.pid, "run": each.run, "name": each.title, "silence": each} for each in found]
        own = [each for each, silence in zip(named, found, strict=True) if is_operator or silence.user == user]
        if choice.matching(named, wanted, path) and not choice.matching(own, wanted, path):
            raise Failed(f"{wanted!r} is not a job of {user}; only its owner or root may silence it")
        if request["end"] and not choice.matching(own, wanted, path):
            raise BadSettings(f"no silence matches {wanted!r}; tfwatchd silence lists them")
        chosen: Silence = choice.job(own, wanted, path)["silence"]
        if not request["end"] and not is_operator and len(visible) >= MAX_OF_A_USER:
            raise Failed(f"{user} has {MAX_OF_A_USER} silences already; end some with --end")
        with self._lock:
            self._set(chosen.key, None if request["end"] else chosen)
        self._writer.settle()
        return {"silences": [asdict(chosen)]}

    def _set(self, key: str, silence: Silence | None) -> None:
        self._all = {other: each for other, each in self._all.items() if other != key}
        self._all |= {key: silence} if silence else {}
        self._writer.put("notes", f"{KIND}/{key}", (KIND, codec.encode(silence)) if silence else None)


def _candidates(snapshot: Snapshot, by: str, until: float) -> list[Silence]:
    """Live jobs, dead ones whose alert still fires, and runs whose job is not visible."""
    found = {
        reading.key: Silence(title(reading, job.run), reading.key, reading.pid, job.run, reading.owner.user, by, until)
        for job in snapshot.jobs
        for reading in [job.reading]
    }
    runs = {each.run for each in found.values()} - {""}
    for finding in (each.finding for each in snapshot.incidents):
        labels, key = dict(finding.labels), finding.about.job_key
        if key and key not in found and finding.run not in runs:
            called = f"{labels.get('name', 'a job')} ({finding.run or f'pid {finding.pid}'})"
            found[key] = Silence(called, key, finding.pid, finding.run, labels.get("user", ""), by, until)
    runs |= {each.run for each in found.values()}
    return [
        *found.values(),
        *(Silence(r.path, "", None, r.path, "", by, until) for r in snapshot.runs if r.path not in runs),
    ]
