"""The flight recorder: keeps the last ten minutes in memory, and stores them with all that follows for an incident."""

import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tfwatchd import __version__
from tfwatchd.core.dicts import drop_oldest
from tfwatchd.core.frame import Frame
from tfwatchd.core.incidents import Incident, Resolution
from tfwatchd.core.state import State
from tfwatchd.core.thresholds import Thresholds
from tfwatchd.store import codec, states
from tfwatchd.store.database import Record
from tfwatchd.store.recordings import FORMAT, Chunk, Header
from tfwatchd.store.writer import StateWriter

# Each begins with the whole state, which costs more than a minute of frames.
CHUNK_SECONDS = 60
QUIET_CHUNK_SECONDS = 180
QUIET_SAVE_SECONDS = 300
PAST_SECONDS = 600
MAX_PAST_BYTES = 8 << 20
# One incident may take this share of the space for recordings. Past it, only its ending is added.
INCIDENT_RATIO = 1 / 8
GUESSED_CHUNK_BYTES = 64 << 10
MAX_ACTIONS = 10
MAX_ENDED = 100


class _Packed(NamedTuple):
    """A chunk as it is stored."""

    name: str
    data: bytes
    seconds: float = 0


class _LastTick(NamedTuple):
    state: State
    thresholds: Thresholds
    boot_id: str


_NO_TICK = _LastTick(State(), Thresholds(), "")


class Recorder:
    def __init__(self, writer: StateWriter) -> None:
        self._writer = writer
        self._open: dict[str, Record] = {}
        self._bytes: dict[str, int] = {}
        for record in writer.kept.open_records:
            self._open[record.incident.id] = record
            self._bytes[record.incident.id] = len(record.chunks) * GUESSED_CHUNK_BYTES
        self._ended: dict[str, Record] = {}  # the last few, since an action's result can come after the end
        self._past: deque[_Packed] = deque()
        self._chunk: Chunk | None = None
        self._began = 0.0
        self._saved = 0.0
        self._last = _NO_TICK
        self._saved_nothing = False
        self._saved_jobs: set[str] = set()

    def detail_of(self, incident: Incident) -> str:
        return self._open.get(incident.id, Record(incident)).detail

    def actions_of(self, incident: Incident) -> tuple[str, ...]:
        ended = self._ended.get(incident.id, Record(incident))
        return self._open.get(incident.id, ended).actions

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
        follows = self._last.state is before and self._last.thresholds is thresholds
        seconds = frame.monotonic_seconds - self._began
        due = seconds >= (CHUNK_SECONDS if before.incidents else QUIET_CHUNK_SECONDS)
        if self._chunk is None or due or not follows or self._chunk.size_bytes >= MAX_PAST_BYTES / 2:
            earlier = self._end_chunk(seconds)
            name = f"{time.time_ns():020}"
            self._began = frame.monotonic_seconds
            self._chunk = Chunk(Header(FORMAT, __version__, name, earlier if follows else "", thresholds, before))
        self._chunk.add(frame)
        self._last = _LastTick(after, thresholds, frame.boot_id)
        if transitions:
            self._note(transitions, details, _Packed(self._chunk.name, self._chunk.so_far()))
        is_empty = not (after.jobs or after.runs or after.incidents)
        unsaved_seconds = frame.monotonic_seconds - self._saved
        # With no incident only baselines are at stake, and the logs teach those again.
        is_due = due and (after.incidents or unsaved_seconds >= QUIET_SAVE_SECONDS)
        stays_empty = is_empty and self._saved_nothing  # an idle host's disk may sleep
        # The next daemon reports the jobs that are in the state and gone. A large state is stored less often.
        is_outdated = after.jobs.keys() != self._saved_jobs and unsaved_seconds >= len(after.jobs)
        if transitions or is_outdated or (is_due and not stays_empty):
            self._save_state()
            self._saved_jobs = set(after.jobs)
            self._saved = frame.monotonic_seconds
            self._saved_nothing = is_empty

    def close(self) -> None:
        self._end_chunk(0)
        self._save_state()

    def end_all(self, wall_time: float) -> None:
        """For a watcher that ends with its job, and so would never see them resolve."""
        resolution = Resolution.UNKNOWN if self._last.state.jobs else Resolution.JOB_ENDED
        latest = {incident.id: incident for incident in self._last.state.incidents.values()}
        for key, record in self._open.items():
            incident = replace(latest.get(key, record.incident), ended_wall_time=wall_time, resolution=resolution)
            self._put(replace(record, incident=incident))

    def _save_state(self) -> None:
        if self._last is not _NO_TICK:
            self._writer.put("state", "engine", (self._last.boot_id, states.pack(self._last.state)))

    def _end_chunk(self, seconds: float) -> str:
        if self._chunk is None:
            return ""
        ended = _Packed(self._chunk.name, self._chunk.so_far(), seconds)
        self._chunk = None
        self._past.append(ended)
        while len(self._past) > 1 and self._keeps_too_much():
            self._past.popleft()
        for key, record in self._open.items():
            if (
                ended.name in record.chunks
                or self._bytes[key] < INCIDENT_RATIO * self._writer.recordings.capacity_bytes
            ):
                self._open[key] = self._store(record, [ended])
        return ended.name

    def _keeps_too_much(self) -> bool:
        size_bytes = sum(len(chunk.data) for chunk in self._past)
        seconds_without_oldest = sum(chunk.seconds for chunk in self._past) - self._past[0].seconds
        return size_bytes > MAX_PAST_BYTES or seconds_without_oldest >= PAST_SECONDS

    def _note(self, transitions: Sequence[Incident], details: Mapping[str, str], present: _Packed) -> None:
        for incident in transitions:
            if incident.ended_wall_time is None:
                record = Record(incident, details.get(incident.id, ""))
                self._open[incident.id] = self._store(record, [*self._past, present])
            else:
                record = replace(self._open.pop(incident.id, Record(incident)), incident=incident)
                drop_oldest(self._ended, MAX_ENDED)
                self._ended[incident.id] = self._store(record, [*list(self._past)[-1:], present])
                del self._bytes[incident.id]

    def _store(self, record: Record, chunks: Sequence[_Packed]) -> Record:
        key = record.incident.id
        names = list(record.chunks)
        self._bytes.setdefault(key, 0)
        if self._writer.recordings.capacity_bytes:
            for chunk in chunks:
                self._writer.put_chunk(chunk.name, chunk.data)
                if chunk.name not in record.chunks:
                    names.append(chunk.name)
                    self._bytes[key] += len(chunk.data)
        return self._put(replace(record, chunks=tuple(names)))

    def _put(self, record: Record) -> Record:
        self._writer.put(
            "incidents", record.incident.id, (record.incident.ended_wall_time is None, codec.encode(record))
        )
        return record
