"""Finds the checkpoints that a job is seen to write, whether or not it has a run."""

import contextlib
import heapq
import math
import os
import re
import time
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise, starmap
from typing import NamedTuple

from tfwatchd.core.frame import Checkpoint, JobReading, SourceHealth, Space
from tfwatchd.core.frame.missing import Missing, known
from tfwatchd.core.text import clean
from tfwatchd.sources.jobs.identities import Identities
from tfwatchd.sources.linux import kernel, mounts, owners, processes
from tfwatchd.sources.linux.processes import Stat
from tfwatchd.sources.runs import checkpoints
from tfwatchd.sources.runs.files import Found
from tfwatchd.sources.runs.finding import search
from tfwatchd.sources.worker import Worker

# A progress bar writes less than this in a tick, so only an open file shows who wrote a smaller checkpoint.
MIN_BYTES = 16 << 10
MAX_SAMPLES = 128
# A file's time lags a little, and its last bytes may still be on their way.
SLACK_SECONDS = 0.5
CHECK_SECONDS = 10
MAX_REST_SECONDS = 60
REST_RATIO = 50
MAX_MISSES = 3
# A job that has written this much with no jump may save all the time.
STEADY_BYTES = 4 << 20
BUDGET_SECONDS = 0.25
MAX_FOLDERS = 300
MAX_DEPTH = 8
MAX_FOUND = 64
MAX_PIDS = 64
MAX_PLACES = 4
_LIKELY = re.compile(r"ch?e?c?kp|model|weight|save|out|run|log|exp|result|work", re.IGNORECASE)


class _Sample(NamedTuple):
    monotonic_seconds: float
    written_bytes_total: float
    jumped: bool = False  # well above its usual writing, since the sample before


def _bytes_per_second(earlier: _Sample, later: _Sample) -> float:
    written = later.written_bytes_total - earlier.written_bytes_total
    return written / (later.monotonic_seconds - earlier.monotonic_seconds)


class _Seen(NamedTuple):
    checkpoint: Checkpoint  # by the job's own name for it
    path: str  # by ours, with links resolved
    shared_name: str
    monotonic_seconds: float


class _Claim(NamedTuple):
    """How well a job fits as the writer of a checkpoint. By default it cannot be the writer."""

    nearness: int = 0  # the length of the longest of its folders that holds it
    jumped: bool = False

    def beats(self, other: "_Claim") -> bool:
        return self != other and self.nearness >= other.nearness and self.jumped >= other.jumped


class Saved(NamedTuple):
    """What one job has saved, the oldest first, and the disk that it saves to."""

    checkpoints: tuple[Checkpoint, ...] = ()
    disk: Space | None = None
    trainer_state: Found | None = None


@dataclass
class _Job:
    reading: JobReading
    stat: Stat
    uid: int
    given: tuple[str, ...]  # the folders in its arguments
    samples: deque[_Sample]
    pending: bool = True
    misses: int = 0  # searches in a row that found nothing new
    due: float = 0
    searched: _Sample = field(default_factory=lambda: _Sample(-math.inf, 0))
    places: tuple[str, ...] = ()  # where it has saved, the latest last
    held: set[str] = field(default_factory=set)  # seen open for writing, and not yet measured
    judged: dict[str, float] = field(default_factory=dict)  # each one's wall time when it was
    kept: dict[str, tuple[Checkpoint, str]] = field(default_factory=dict)  # by our path, with any private one
    report: Saved = field(default_factory=Saved)

    @property
    def root(self) -> str:
        return f"/proc/{self.stat.pid}/root"

    @property
    def folders(self) -> list[str]:
        tops = (*reversed(self.places), *self.given, kernel.link(f"/proc/{self.stat.pid}/cwd"))
        return list(dict.fromkeys(os.path.normpath(top) for top in tops if top.startswith("/")))

    def is_due(self, now: float) -> bool:
        return self.pending and now >= self.due

    def observe(self, reading: JobReading) -> None:
        self.reading = reading
        total = known(reading.written_bytes_total)
        if total is not None and reading.monotonic_seconds > self.samples[-1].monotonic_seconds:
            self._add(reading.monotonic_seconds, total)

    def sample(self) -> None:
        """A job at ease is read only at every fifth tick, which is too coarse to tell two writers apart."""
        if time.monotonic() - self.samples[-1].monotonic_seconds > 2 * SLACK_SECONDS:
            tables = [kernel.table(f"/proc/{pid}/io", "wchar:") for pid in self.reading.pids]
            self._add(time.monotonic(), sum(table.get("wchar:", 0) for table in tables))

    def _add(self, now: float, total: float) -> None:
        then, before, _ = self.samples[-1]
        jumped = False
        if total - before >= MIN_BYTES and len(self.samples) > 1:
            rates = sorted(starmap(_bytes_per_second, pairwise(list(self.samples)[-32:])))
            jumped = total - before >= MIN_BYTES + 2 * rates[len(rates) // 4] * (now - then)
        self.samples.append(_Sample(now, total, jumped))
        if len(self.samples) > MAX_SAMPLES:
            del self.samples[1]  # the first is its start
        steady = (
            now - self.searched.monotonic_seconds >= MAX_REST_SECONDS
            and total - self.searched.written_bytes_total >= STEADY_BYTES
        )
        # Saves that come in most ticks are its usual writing, and make no jump.
        last = self.report.checkpoints[-1:]
        again = self.misses < MAX_MISSES and any(
            total - before >= max(MIN_BYTES, checkpoint.size_bytes) for checkpoint in last
        )
        self.pending |= jumped or steady or again

    def window(self, seen: _Seen) -> list[_Sample]:
        """The samples around the writing of a checkpoint. Empty if the job wrote too little then."""
        samples = list(self.samples)
        at = seen.monotonic_seconds
        size_bytes = seen.checkpoint.size_bytes
        times = [sample.monotonic_seconds for sample in samples]
        totals = [sample.written_bytes_total for sample in samples]
        first = max(0, bisect_right(times, at - SLACK_SECONDS) - 1)
        last = min(len(samples) - 1, bisect_left(times, at + SLACK_SECONDS))
        still_saving = any(sample.jumped for sample in samples[first + 1 : last + 1])  # a save can take several ticks
        while still_saving and samples[first].jumped and totals[last] - totals[first] < size_bytes:
            first -= 1
        fits = at >= times[0] and totals[last] - totals[first] >= size_bytes
        return samples[first : last + 1] if fits else []

    def claim(self, seen: _Seen) -> _Claim:
        if not (window := self.window(seen)):
            return _Claim()
        tops = (_shared_name(mounts.reach(self.stat.pid, top).path) for top in self.folders)
        nearness = max((len(top) for top in tops if kernel.is_under(seen.shared_name, top)), default=0)
        return _Claim(nearness, bool(nearness) and any(sample.jumped for sample in window[1:]))


class Saves:
    def __init__(self) -> None:
        self._worker = Worker[dict[str, Saved]]("checkpoints")
        self._identities = Identities()
        self._jobs: dict[str, _Job] = {}
        self._asked = True  # until the worker answers, the jobs are its to touch
        self._checked = -math.inf
        self._last: Mapping[str, Saved] = {}

    def ask(self, all_jobs: Sequence[JobReading] | Missing) -> None:
        readings = None if isinstance(all_jobs, Missing) else {job.key: job for job in all_jobs if not job.hidden}
        # Waking the worker costs more than all else in a quiet tick.
        if not self._asked and readings is not None:
            self._observe(readings)
            now = time.monotonic()
            jobs = self._jobs.values()
            stale = now - self._checked >= CHECK_SECONDS and any(job.places for job in jobs)
            self._asked = stale or readings.keys() != self._jobs.keys() or any(job.is_due(now) for job in jobs)
        if self._asked:
            self._worker.ask(partial(self._poll, readings))

    def take(self, deadline: float) -> Mapping[str, Saved]:
        """By job key. With no new answer, it gives the last."""
        if not isinstance(saved := self._worker.take(deadline), Missing):
            self._asked = False
            self._last = saved
        return self._last

    def health(self) -> SourceHealth:
        return self._worker.health()

    def close(self) -> None:
        self._worker.close()

    def _observe(self, readings: Mapping[str, JobReading]) -> None:
        for key in readings.keys() & self._jobs.keys():
            self._jobs[key].observe(readings[key])

    def _poll(self, readings: Mapping[str, JobReading] | None) -> dict[str, Saved]:
        if readings is not None:
            jobs = {key: self._jobs.get(key) or self._new(reading) for key, reading in readings.items()}
            self._jobs = {key: job for key, job in jobs.items() if job}
            self._observe(readings)
        started = time.monotonic()
        self._checked = started
        for job in self._jobs.values():
            if job.is_due(started) and time.monotonic() - started < BUDGET_SECONDS:
                self._search(job)
            _check(job)
        return {key: job.report for key, job in self._jobs.items() if job.places}

    def _new(self, reading: JobReading) -> _Job | None:
        stat = processes.read_stat(reading.pid)
        if stat is None or (identity := self._identities.of(stat)) is None:
            return None
        start = _Sample(time.monotonic() - time.time() + reading.started_wall_time, 0)
        return _Job(reading, stat, identity.uid, identity.folders, deque([start]))

    def _search(self, job: _Job) -> None:
        started = time.monotonic()
        rivals = [other for other in self._jobs.values() if other is not job and other.uid == job.uid]
        for member in (job, *rivals):
            member.sample()
        settled = min(member.samples[-1].monotonic_seconds for member in (job, *rivals)) - SLACK_SECONDS
        writing = set(_being_written(job))
        job.held |= writing
        for path in writing:
            _note_place(job, path)
        found = heapq.nlargest(MAX_FOUND, _saved(job, started + BUDGET_SECONDS))
        new = [seen for seen in found if job.judged.get(seen.path) != seen.checkpoint.wall_time]
        # A time far ahead is a file server's clock, which waiting does not mend.
        waiting = [seen for seen in new if settled < seen.monotonic_seconds < time.monotonic() + MAX_REST_SECONDS]
        ready = [seen for seen in new if seen not in waiting and seen.checkpoint.path not in writing]
        own = [seen for seen in ready if _is_own(job, seen, found, rivals)]
        for seen in ready:
            _record(job, seen, seen in own)
        job.judged = {seen.path: job.judged[seen.path] for seen in found if seen.path in job.judged}
        job.held &= writing | {seen.checkpoint.path for seen in waiting}

        now = time.monotonic()
        # Once more after a find, since the oldest is deleted after the newest is saved.
        job.pending = bool(writing or waiting or own)
        job.searched = job.samples[-1]._replace(monotonic_seconds=now)
        grows = any(seen.checkpoint.path in writing and seen.monotonic_seconds > now - CHECK_SECONDS for seen in new)
        job.misses = 0 if own or grows or (waiting and job.samples[-1].jumped) else job.misses + 1
        restless = writing or sum(sample.jumped for sample in list(job.samples)[-16:]) > 2
        backoff_seconds = 2 ** min(job.misses, 6) if job.misses > MAX_MISSES and restless else 0
        job.due = now + min(MAX_REST_SECONDS, max(REST_RATIO * (now - started), backoff_seconds))


def _shared_name(path: str) -> str:
    """The same for all processes of one container."""
    return re.sub(r"^/proc/(\d+)/root", lambda match: mounts.namespace(match[1]), path).rstrip("/") or "/"


def _being_written(job: _Job) -> Iterator[str]:
    for pid in [pid for pid in job.reading.pids if pid not in job.reading.loader_pids][:MAX_PIDS]:
        for fd, target in processes.targets(pid):
            is_file = target.startswith("/") and not target.endswith(" (deleted)")
            if is_file and (path := checkpoints.containing(target)) and processes.writes_to(pid, fd):
                yield path


def _saved(job: _Job, deadline: float) -> Iterator[_Seen]:
    """What its user has saved in its folders since it began. Likely folders first, and of those the last changed."""
    waiting = [(False, -math.inf, 0, order, top) for order, top in enumerate(job.folders)]
    visited: set[tuple[int, int]] = set()
    began = job.reading.started_wall_time
    offset_seconds = time.monotonic() - time.time()
    while waiting and len(visited) < MAX_FOLDERS and time.monotonic() < deadline:
        _, _, depth, _, folder = heapq.heappop(waiting)
        try:
            status = os.stat(job.root + folder)
        except OSError:
            continue
        if (status.st_dev, status.st_ino) in visited:
            continue
        visited.add((status.st_dev, status.st_ino))
        listed = checkpoints.entries(job.root + folder)
        saved = {
            checkpoint.path: checkpoint
            for checkpoint in checkpoints.among(listed, os.path.basename(folder) in checkpoints.HOLDERS)
        }
        for entry in listed:
            path = f"{folder.rstrip('/')}/{entry.name}"
            with contextlib.suppress(OSError):
                if checkpoint := saved.get(entry.path):
                    if checkpoint.wall_time >= began and owners.agree(owners.of_file(entry.stat()), job.stat.pid):
                        ours = mounts.reach(job.stat.pid, path).path
                        real = ours if ours.startswith(job.root) else os.path.realpath(ours)
                        yield _Seen(
                            checkpoint._replace(path=path),
                            real,
                            _shared_name(ours),
                            checkpoint.wall_time + offset_seconds,
                        )
                elif depth < MAX_DEPTH and not entry.is_file(follow_symlinks=False) and not search.NEVER.search(path):
                    likely = bool(_LIKELY.search(entry.name))
                    # outputs/ is often a link to a larger disk.
                    if entry.is_dir(follow_symlinks=likely) and not checkpoints.is_folder_of_one(path):
                        changed = entry.stat().st_mtime
                        heapq.heappush(waiting, (not likely and changed < began, -changed, depth + 1, 0, path))


def _is_own(job: _Job, seen: _Seen, found: list[_Seen], rivals: list[_Job]) -> bool:
    if seen.checkpoint.path in job.held:
        return True
    claim = job.claim(seen)
    others = [rival.claim(seen) for rival in rivals]
    if seen.path in job.kept and not any(other.nearness and not claim.beats(other) for other in others):
        return True  # a folder gets its last small files
    if seen.checkpoint.size_bytes < MIN_BYTES or not all(map(claim.beats, (_Claim(), *others))):
        return False
    # Other hosts' jobs are not visible, and neither are those that have ended. They show as more than this job wrote.
    first, *_, last = job.window(seen)
    peers = [
        peer
        for peer in found
        if first.monotonic_seconds <= peer.monotonic_seconds <= last.monotonic_seconds
        and not any(rival.claim(peer).beats(job.claim(peer)) for rival in rivals)
    ]
    if sum(peer.checkpoint.size_bytes for peer in peers) > last.written_bytes_total - first.written_bytes_total:
        return False
    if claim.jumped:
        return True
    # With no jump, the job writes all the time or was not yet watched, and the bytes prove little.
    mount = mounts.holding(seen.checkpoint.path, mounts.read(f"/proc/{job.stat.pid}"))
    return len({os.path.dirname(peer.path) for peer in peers}) == 1 and not (mount and mount.is_shared)


def _record(job: _Job, seen: _Seen, is_own: bool) -> None:
    job.judged[seen.path] = seen.checkpoint.wall_time
    job.kept.pop(seen.path, None)
    if is_own:
        inner_path = seen.checkpoint.path if seen.path.startswith(job.root) else ""
        job.kept[seen.path] = seen.checkpoint._replace(path=clean(inner_path or seen.path)), inner_path
        _note_place(job, seen.checkpoint.path)


def _note_place(job: _Job, path: str) -> None:
    folder = os.path.dirname(path)
    job.places = (*(place for place in job.places if place != folder), folder)[-MAX_PLACES:]


def _check(job: _Job) -> None:
    """Forgets what has been deleted, and makes the job's report."""
    left = sorted((item for item in job.kept.items() if os.access(item[0], os.F_OK)), key=lambda item: item[1])
    job.kept = dict(left[-checkpoints.MAX_CHECKPOINTS :])
    state = None
    if left:
        path, (_, inner_path) = left[-1]
        if os.path.isfile(path := f"{path}/{checkpoints.TRAINER_STATE}"):
            inner_path = inner_path and f"{inner_path}/{checkpoints.TRAINER_STATE}"
            state = Found(path, inner_path, format="trainer_state", writers=(job.stat,))
    disk = known(kernel.space(job.root + job.places[-1])) if job.places else None
    job.report = Saved(tuple(checkpoint for checkpoint, _ in job.kept.values()), disk, state)
