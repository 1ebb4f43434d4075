"""An incident's figures over time: from memory while it still has them, and else from the recording."""

import io
import math
import threading
from functools import lru_cache
from typing import Any

from tfwatchd.core.incidents import Incident
from tfwatchd.daemon.replies import Refused
from tfwatchd.offline import replay
from tfwatchd.store import recordings
from tfwatchd.store.codec import Unreadable
from tfwatchd.store.database import Record
from tfwatchd.store.excerpts import Excerpt
from tfwatchd.store.recorder import PAST_SECONDS
from tfwatchd.views import incidents, verdicts
from tfwatchd.views.history import FIGURES, MAX_POINTS, History

FIRST_CHUNKS = 20
LAST_CHUNKS = 2
AFTER_SECONDS = 60
WAIT_SECONDS = 5
KEPT_REPLAYS = 4


class Timelines:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._replaying = threading.Lock()
        self._replay_ended = lru_cache(KEPT_REPLAYS)(self._replay)

    def series(self, record: Record, history: History) -> dict[str, Any]:
        """In the form of the history."""
        key = verdicts.key_of(record.incident)
        started = record.incident.started_wall_time
        times = history.times(key)
        start = started - PAST_SECONDS
        if times and times[0] <= (started if len(times) < MAX_POINTS else start):
            return history.between(key, start, (record.incident.ended_wall_time or math.inf) + AFTER_SECONDS)
        moments = self.replayed(record)
        return {name: [moment[name] for moment in moments] for name in ("time", *FIGURES)}

    def replayed(self, record: Record) -> list[dict[str, Any]]:
        """One at a time, and only the beginning and the end."""
        if not self._replaying.acquire(timeout=WAIT_SECONDS):
            raise Refused("busy")
        chunks = tuple(dict.fromkeys((*record.chunks[:FIRST_CHUNKS], *record.chunks[-LAST_CHUNKS:])))
        try:
            return (self._replay_ended if record.incident.ended_wall_time else self._replay)(record.incident, chunks)
        except (OSError, Unreadable):
            return []
        finally:
            self._replaying.release()

    def _replay(self, incident: Incident, chunks: tuple[str, ...]) -> list[dict[str, Any]]:
        recording = io.BytesIO(b"".join(recordings.gather(self._folder, chunks)))
        entries = recordings.read(recording, "", Excerpt(verdicts.key_of(incident)))
        return incidents.moments(incident, (snapshot for snapshot, _ in replay.play(entries)))
