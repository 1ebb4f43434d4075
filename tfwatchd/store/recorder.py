"""The flight recorder: keeps the last ten minutes in memory, and stores them with all that follows for an incident."""

import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfwatchd import __version__
from tfwatchd.core.engine import State
from tfwatchd.core.frame import Frame
from tfwatchd.core.incidents import Incident
from tfwatchd.core.thresholds import Thresholds
from tfwatchd.store import codec, states
from tfwatchd.store.database import Record
from tfwatchd.store.recordings import FORMAT, Chunk, Header
from tfwatchd.store.writer import StateWriter

# Each begins with the whole state, which costs more than a minute of frames.
CHUNK_SECONDS, QUIET_CHUNK_SECONDS = 60, 180
QUIET_SAVE_SECONDS = 300
PAST_SECONDS = 600
MAX_PAST_BYTES = 8 << 20
# One incident may take this share of the space for recordings. Past it, only its ending is added.
INCIDENT_RATIO = 1 / 8
GUESSED_CHUNK_BYTES = 64 << 10
MAX_ACTIONS, MAX_ENDED = 10, 100


class Recorder:
    def __init__(self, writer: StateWriter) -> None:
        self._writer = writer
        self._open = {record.incident.id: record for record in writer.kept.open_records}
        self._bytes = {key: len(record.chunks) * GUESSED_CHUNK_BYTES for key, record in self._open.items()}
        self._ended: dict[str, Record] = {}  # the last few, since an action's result can come after the end
        self._past: deque[tuple[str, bytes]] = deque()
        self._past_seconds: deque[float] = deque()  # the length of each
        self._chunk: Chunk | None = None
        self._began = self._saved = 0.0
        self._last: tuple[State, Thresholds, str] | None = None
        self._saved_nothing = False
        self._saved_jobs: set[str] = set()

    def detail_of(self, incident: Incident) -> str:
        return record.detail if (record := self._open.get(incident.id)) else ""

    def actions_of(self, incident_id: str) -> tuple[str, ...]:
        record = self._open.get(incident_id) or self._ended.get(incident_id)
        return record.actions if record else ()

    def note_action(self, incident_id: str, text: str) -> None:
        for records in (self._open, self._ended):
            if record := records.get(incident_id):
                records[incident_id] = self._put(replace(record, actions=(*record.actions, text)[-MAX_ACTIONS:]))

    def add(
        self,
        before: State,
        frame: Frame,
        thresholds: Thresholds,
        after: State,
        transitions: Sequence[Incident],
        details: Mapping[str, str],
    ) -> None:
        follows = self._last is not None and self._last[0] is before and self._last[1] is thresholds
        seconds = frame.monotonic_seconds - self._began
        due = seconds >= (CHUNK_SECONDS if before.incidents else QUIET_CHUNK_SECONDS)
        if self._chunk is None or due or not follows or self._chunk.size_bytes >= MAX_PAST_BYTES / 2:
            earlier = self._end_chunk(seconds)
            name, self._began = f"{time.time_ns():020}", frame.monotonic_seconds
            self._chunk = Chunk(Header(FORMAT, __version__, name, earlier if follows else "", thresholds, before))
        self._chunk.add(frame)
        self._last = after, thresholds, frame.boot_id
        if transitions:
            self._note(transitions, details, (self._chunk.name, self._chunk.so_far()))
        is_empty = not (after.jobs or after.runs or after.incidents)
        # With no incident only baselines are at stake, and the logs teach those again.
        is_due = due and (after.incidents or frame.monotonic_seconds - self._saved >= QUIET_SAVE_SECONDS)
        # The next daemon reports the jobs that are in the state and gone. A large state is stored less often.
        is_outdated = after.jobs.keys() != self._saved_jobs and frame.monotonic_seconds - self._saved >= len(after.jobs)
        if (
            transitions or is_outdated or (is_due and not (is_empty and self._saved_nothing))
        ):  # an idle host's disk may sleep
            self._save_state()
            self._saved_jobs = set(after.jobs)
            self._saved, self._saved_nothing = frame.monotonic_seconds, is_empty

    def close(self) -> None:
        self._end_chunk(0)
        self._save_state()

    def end_all(self, wall_time: float) -> None:
        """For a watcher that ends with its job, and so would never see them resolve."""
        for record in self._open.values():
            self._put(replace(record, incident=replace(record.incident, ended_wall_time=wall_time)))

    def _save_state(self) -> None:
        if self._last:
            self._writer.put("state", "engine", (self._last[2], states.pack(self._last[0])))

    def _end_chunk(self, seconds: float) -> str:
        if self._chunk is None:
            return ""
        ended, self._chunk = (self._chunk.name, self._chunk.so_far()), None
        self._past.append(ended)
        self._past_seconds.append(seconds)
        while len(self._past) > 1 and (
            sum(len(data) for _, data in self._past) > MAX_PAST_BYTES
            or sum(self._past_seconds) - self._past_seconds[0] >= PAST_SECONDS
        ):
            self._past.popleft()
            self._past_seconds.popleft()
        for key, record in self._open.items():
            if ended[0] in record.chunks or self._bytes[key] < INCIDENT_RATIO * self._writer.recordings.capacity_bytes:
                self._open[key] = self._store(record, [ended])
        return ended[0]

    def _note(self, transitions: Sequence[Incident], details: Mapping[str, str], present: tuple[str, bytes]) -> None:
        for incident in transitions:
            if incident.ended_wall_time is None:
                record = Record(incident, details.get(incident.id, ""))
                self._open[incident.id] = self._store(record, [*self._past, present])
            else:
                record = replace(self._open.pop(incident.id, Record(incident)), incident=incident)
                self._ended = dict(list(self._ended.items())[-MAX_ENDED:])
                self._ended[incident.id] = self._store(record, [*list(self._past)[-1:], present])
                del self._bytes[incident.id]

    def _store(self, record: Record, chunks: Sequence[tuple[str, bytes]]) -> Record:
        key, chunks = record.incident.id, chunks if self._writer.recordings.capacity_bytes else ()
        for name, data in chunks:
            self._writer.put_chunk(name, data)
        added = [(name, data) for name, data in chunks if name not in record.chunks]
        self._bytes[key] = self._bytes.get(key, 0) + sum(len(data) for _, data in added)
        return self._put(replace(record, chunks=(*record.chunks, *(name for name, _ in added))))

    def _put(self, record: Record) -> Record:
        self._writer.put(
            "incidents", record.incident.id, (record.incident.ended_wall_time is None, codec.encode(record))
        )
        return record
