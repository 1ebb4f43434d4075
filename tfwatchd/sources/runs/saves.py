"""Finds the checkpoints that a job is seen to write, whether or not it has a run."""

import heapq
import math
import os
import re
import time
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise, starmap
from operator import attrgetter
from typing import NamedTuple

from tfwatchd.core.frame import Checkpoint, JobReading, SourceHealth
from tfwatchd.core.frame.missing import Missing, known
from tfwatchd.core.text import clean
from tfwatchd.sources.jobs.identities import Identities, Identity
from tfwatchd.sources.linux import kernel, mounts, processes
from tfwatchd.sources.linux.processes import Stat
from tfwatchd.sources.runs import checkpoints, folders
from tfwatchd.sources.runs.files import Found, Saved
from tfwatchd.sources.worker import Remembering

# A progress bar writes less than this in a tick, so only an open file shows who wrote a smaller checkpoint.
MIN_BYTES = 16 << 10
MAX_SAMPLES = 128
# A file's time lags a little, and its last bytes may still be on their way.
SLACK_SECONDS = 0.5
CHECK_SECONDS = 10
MAX_REST_SECONDS = 60
REST_RATIO = 50
MAX_MISSES = 3
BACKOFF_SECONDS = 30
# A job that has written this much with no jump may save all the time.
STEADY_BYTES = 4 << 20
BUDGET_SECONDS = 0.25
MAX_FOLDERS = 300
MAX_FOUND = 64
MAX_PIDS = 64
MAX_PLACES = 4


class _Sample(NamedTuple):
    monotonic_seconds: float
    written_bytes_total: float
    jumped: bool = False  # well above its usual writing, since the sample before


def _bytes_per_second(earlier: _Sample, later: _Sample) -> float:
    written = later.written_bytes_total - earlier.written_bytes_total
    return written / (later.monotonic_seconds - earlier.monotonic_seconds)


class _Seen(NamedTuple):
    checkpoint: Checkpoint  # by the job's own name for it
    reached: mounts.Reached
    monotonic_seconds: float


class _Claim(NamedTuple):
    """How well a job fits as the writer of a checkpoint. The greater is the better, and by default it does not fit."""

    jumped: bool = False
    nearness: int = 0  # the length of the longest of its folders that holds it


class _Job:
    def __init__(self, reading: JobReading, stat: Stat, identity: Identity) -> None:
        self.reading = reading
        self.stat = stat
        self.identity = identity
        self.samples = [_Sample(time.monotonic() - time.time() + reading.started_wall_time, 0)]
        self.pending = True  # it may have saved since the last search
        self.search_due = 0.0
        self.report = Saved()
        self._report_due = math.inf
        self._searched = _Sample(-math.inf, 0)
        self._misses = 0  # searches in quick succession that found nothing new
        self._save_bytes = math.inf  # of its last checkpoint, while they come quickly
        self._places: list[str] = []  # where it has saved, the latest first
        self._held: set[str] = set()  # seen open for writing, and not yet judged
        self._judged: set[Checkpoint] = set()
        self._kept: dict[str, _Seen] = {}  # by our path, with links resolved

    @property
    def folders(self) -> list[str]:
        return folders.known_to(self.stat, (*self._places, *self.identity.folders))

    def observe(self, reading: JobReading) -> None:
        self.reading = reading
        total = known(reading.written_bytes_total)
        if total is not None and reading.monotonic_seconds > self.samples[-1].monotonic_seconds:
            self._add(reading.monotonic_seconds, total)

    def sample(self) -> float:
        """A healthy job is read too rarely to tell two writers apart. Returns the time of its last sample."""
        if time.monotonic() - self.samples[-1].monotonic_seconds > 2 * SLACK_SECONDS:
            total = sum(kernel.table(f"/proc/{pid}/io", "wchar:").get("wchar:", 0) for pid in self.reading.pids)
            self._add(time.monotonic(), total)
        return self.samples[-1].monotonic_seconds

    def _add(self, now: float, total: float) -> None:
        then, before, _ = self.samples[-1]
        written = total - before
        rates = sorted(starmap(_bytes_per_second, pairwise(self.samples[-32:])))
        jumped = bool(rates) and written >= MIN_BYTES + 2 * rates[len(rates) // 4] * (now - then)
        self.samples.append(_Sample(now, total, jumped))
        del self.samples[1:-MAX_SAMPLES]  # the first is its start
        has_rested = now - self._searched.monotonic_seconds >= MAX_REST_SECONDS
        is_steady = has_rested and total - self._searched.written_bytes_total >= STEADY_BYTES
        # Saves that come in most ticks are its usual writing, and make no jump.
        self.pending |= jumped or is_steady or written >= self._save_bytes

    def _window(self, seen: _Seen) -> tuple[_Sample, _Sample, bool]:
        """The samples before and after the writing of a checkpoint, and whether the job's writing jumped then."""
        samples = self.samples
        time_of = attrgetter("monotonic_seconds")
        first = max(0, bisect_right(samples, seen.monotonic_seconds - SLACK_SECONDS, key=time_of) - 1)
        last = min(len(samples) - 1, bisect_left(samples, seen.monotonic_seconds + SLACK_SECONDS, key=time_of))
        jumped = any(sample.jumped for sample in samples[first + 1 : last + 1])
        total_before = samples[last].written_bytes_total - seen.checkpoint.size_bytes
        # A save can take several ticks.
        while jumped and samples[first].jumped and samples[first].written_bytes_total > total_before:
            first -= 1
        return samples[first], samples[last], jumped

    def claim(self, seen: _Seen) -> _Claim:
        first, last, jumped = self._window(seen)
        written = last.written_bytes_total - first.written_bytes_total
        if seen.monotonic_seconds < first.monotonic_seconds or written < seen.checkpoint.size_bytes:
            return _Claim()
        path = _shared_name(seen.reached)
        tops = (_shared_name(mounts.reach(self.stat.pid, top)) for top in self.folders)
        return max((_Claim(jumped, len(top)) for top in tops if kernel.is_under(path, top)), default=_Claim())

    def search(self, rivals: Sequence["_Job"]) -> None:
        started = time.monotonic()
        settled = min(map(_Job.sample, (self, *rivals))) - SLACK_SECONDS
        writing = set(_being_written(self.reading))
        self._held |= writing
        for path in writing:
            self._note_place(path)
        found = heapq.nlargest(MAX_FOUND, self._saved(started + BUDGET_SECONDS))
        self._judged &= {seen.checkpoint for seen in found}
        waiting = set()
        has_saved = False
        for seen in found:
            # A time far ahead is a file server's clock, which waiting does not fix.
            if settled < seen.monotonic_seconds < time.monotonic() + MAX_REST_SECONDS:
                waiting.add(seen.checkpoint.path)
            elif seen.checkpoint not in self._judged and seen.checkpoint.path not in writing:
                has_saved |= self._judge(seen, found, rivals)
        self._held &= writing | waiting
        # Once more after a find, since the oldest is deleted after the newest is saved.
        self.pending = has_saved or bool(writing | waiting)
        self._rest(started, is_fruitful=has_saved or bool(waiting))

    def _rest(self, started: float, is_fruitful: bool) -> None:
        now = time.monotonic()
        self._misses += 1
        if is_fruitful or now - self._searched.monotonic_seconds >= MAX_REST_SECONDS:
            self._misses = 0
        self._searched = self.samples[-1]._replace(monotonic_seconds=now)
        self.search_due = now + min(MAX_REST_SECONDS, REST_RATIO * (now - started))
        if self._misses > MAX_MISSES:
            self.search_due = max(self.search_due, now + BACKOFF_SECONDS)
            self._save_bytes = math.inf

    def _saved(self, deadline: float) -> Iterator[_Seen]:
        """What its user has saved in its folders since it began."""
        offset_seconds = time.monotonic() - time.time()
        for folder, listed in folders.walk(self.stat, self.folders, MAX_FOLDERS, checkpoints.is_folder_of_one):
            for checkpoint in checkpoints.among(folder, listed):
                path = checkpoint.path.removeprefix(folders.root_of(self.stat))
                if checkpoint.wall_time >= self.reading.started_wall_time and folders.if_own(self.stat, path):
                    reached = mounts.reach(self.stat.pid, path)
                    yield _Seen(checkpoint._replace(path=path), reached, checkpoint.wall_time + offset_seconds)
            if time.monotonic() >= deadline:
                return

    def _judge(self, seen: _Seen, found: list[_Seen], rivals: Sequence["_Job"]) -> bool:
        """Keeps it if it is the job's own, and says whether it is."""
        self._judged.add(seen.checkpoint)
        path = seen.reached.path if seen.reached.inner_path else os.path.realpath(seen.reached.path)
        # A folder gets its last small files after it was first judged.
        stays = bool(self._kept.pop(path, None)) and self.claim(seen) >= _best_claim(rivals, seen)
        is_own = stays or seen.checkpoint.path in self._held or self._wrote(seen, found, rivals)
        if is_own:
            self._kept[path] = seen
            self._save_bytes = max(MIN_BYTES, seen.checkpoint.size_bytes)
            self._note_place(seen.checkpoint.path)
        return is_own

    def _wrote(self, seen: _Seen, found: list[_Seen], rivals: Sequence["_Job"]) -> bool:
        if seen.checkpoint.size_bytes < MIN_BYTES or self.claim(seen) <= _best_claim(rivals, seen):
            return False
        # Jobs that have ended or run on other hosts are not visible. They show as more than this job wrote.
        first, last, jumped = self._window(seen)
        peers = [
            peer.checkpoint
            for peer in found
            if first.monotonic_seconds <= peer.monotonic_seconds <= last.monotonic_seconds
            and self.claim(peer) >= _best_claim(rivals, peer)
        ]
        if sum(peer.size_bytes for peer in peers) > last.written_bytes_total - first.written_bytes_total:
            return False
        # With no jump, the job writes all the time or was not yet watched, and the bytes prove little.
        is_alone = len({os.path.dirname(peer.path) for peer in peers}) == 1
        return jumped or (is_alone and not folders.is_shared(seen.checkpoint.path, self.stat.pid))

    def _note_place(self, path: str) -> None:
        self._places = list(dict.fromkeys([os.path.dirname(path), *self._places]))[:MAX_PLACES]
        self._report_due = 0

    def update_report(self) -> None:
        """It also forgets what has been deleted."""
        if time.monotonic() < self._report_due:
            return
        self._report_due = time.monotonic() + CHECK_SECONDS
        left = sorted(filter(os.path.exists, self._kept), key=self._kept.__getitem__)
        self._kept = {path: self._kept[path] for path in left[-checkpoints.MAX_CHECKPOINTS :]}
        saved = tuple(
            seen.checkpoint._replace(path=clean(seen.reached.inner_path or path)) for path, seen in self._kept.items()
        )
        state = None
        if left and os.path.isfile(path := f"{left[-1]}/{checkpoints.TRAINER_STATE}"):
            inner_path = path.removeprefix(folders.root_of(self.stat))
            state = Found(path, inner_path, "trainer_state", writers=(self.stat,))
        self.report = Saved(saved, kernel.space(folders.root_of(self.stat) + self._places[0]), state)


class Saves:
    def __init__(self) -> None:
        self._worker = Remembering[dict[str, Saved]]("checkpoints", {})
        self._identities = Identities()
        self._jobs: dict[str, _Job] = {}
        self._readings: Sequence[JobReading] = ()

    def ask(self, readings: Sequence[JobReading] | Missing) -> None:
        if not isinstance(readings, Missing):
            self._readings = readings
        self._worker.ask(partial(self._poll, self._readings))

    def take(self, deadline: float) -> Mapping[str, Saved]:
        """By job key. With no new answer, it gives the last."""
        return self._worker.take(deadline)

    def health(self) -> SourceHealth:
        return self._worker.health()

    def close(self) -> None:
        self._worker.close()

    def _poll(self, readings: Sequence[JobReading]) -> dict[str, Saved]:
        started = time.monotonic()
        jobs = {}
        for reading in readings:
            if not reading.hidden and (job := self._jobs.get(reading.key) or self._new(reading)):
                job.observe(reading)
                jobs[reading.key] = job
        self._jobs = jobs
        reports = {}
        for key, job in jobs.items():
            if job.pending and job.search_due <= time.monotonic() < started + BUDGET_SECONDS:
                uid = job.identity.uid
                job.search([other for other in jobs.values() if other is not job and other.identity.uid == uid])
            job.update_report()
            reports[key] = job.report
        return reports

    def _new(self, reading: JobReading) -> _Job | None:
        stat = processes.read_stat(reading.pid)
        if stat and (identity := self._identities.of(stat)):
            return _Job(reading, stat, identity)
        return None


def _best_claim(jobs: Sequence[_Job], seen: _Seen) -> _Claim:
    return max((job.claim(seen) for job in jobs), default=_Claim())


def _shared_name(reached: mounts.Reached) -> str:
    """The same for all processes of one container."""
    return os.path.normpath(re.sub(r"^/proc/(\d+)/root", lambda match: mounts.namespace(match[1]), reached.path))


def _being_written(reading: JobReading) -> Iterator[str]:
    for pid in [pid for pid in reading.pids if pid not in reading.loader_pids][:MAX_PIDS]:
        for fd, target in processes.targets(pid):
            is_file = target.startswith("/") and not target.endswith(" (deleted)")
            if is_file and (path := checkpoints.containing(target)) and processes.writes_to(pid, fd):
                yield path
