"""The source that answers the engine's requests for stacks. No tick waits for it: an answer joins a later frame."""

import queue
import threading
import time
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from tfwatchd import bugs
from tfwatchd.core.dicts import only
from tfwatchd.core.frame import JobReading, SourceHealth
from tfwatchd.core.frame.missing import UNREAD, Reading
from tfwatchd.core.frame.stacks import Dump, Profile, Request
from tfwatchd.core.judge import stack_requests
from tfwatchd.sources.linux import owners
from tfwatchd.sources.linux.access import Access
from tfwatchd.sources.stacks import dumps, profiles

# Some may hang on a job's memory or its mount.
MAX_THREADS = 64
# Each py-spy takes about 8 MB. Routine bursts have a queue of their own, so they never delay a job in doubt.
DUMPS_AT_ONCE = 2
BURSTS_AT_ONCE = 2
ROUTINES_AT_ONCE = 1
# A job may have this many py-spy runs at once, and then earns one every so many seconds: about 0.5% of a core.
SAVED_RUNS = 400
SECONDS_PER_RUN = 5
RUNS_PER_BURST = 5

Answer = tuple[Dump | Profile, dict[str, str]]


class StacksReport(NamedTuple):
    dumps: tuple[Dump, ...]
    profiles: tuple[Profile, ...]
    words: Mapping[str, str]  # for places in the code that may be shown, by their keys


class Stacks:
    def __init__(self, allowed: bool | None, access: Access) -> None:
        """The setting `stacks`. False reads no stack."""
        self._allowed = allowed
        self._access = access
        self._answers: queue.SimpleQueue[Answer] = queue.SimpleQueue()
        self._running: dict[tuple[str, bool, bool], threading.Thread] = {}
        self._turns = [threading.Semaphore(count) for count in (DUMPS_AT_ONCE, BURSTS_AT_ONCE, ROUTINES_AT_ONCE)]
        self._paid_until: dict[str, float] = {}
        self._words: dict[tuple[str, type], dict[str, str]] = {}
        self._seconds: Reading = UNREAD

    def ask(self, requests: Sequence[Request], readings: Sequence[JobReading]) -> None:
        if not requests:
            return
        jobs = {job.key: job for job in readings}
        self._running = {key: thread for key, thread in self._running.items() if thread.is_alive()}
        self._paid_until = only(self._paid_until, jobs)
        self._words = {key: words for key, words in self._words.items() if key[0] in jobs}
        for request in requests:
            key = request.job_key, request.pid is None, request.is_routine
            room = MAX_THREADS // 2 if request.is_routine else MAX_THREADS
            if (job := jobs.get(request.job_key)) is None or key in self._running:
                continue
            own = sum(thread.name == job.owner.user for thread in self._running.values())
            if own < room - len(self._running):  # so that one user takes half at most
                self._start(key, request, job)

    def take(self) -> StacksReport:
        new_dumps = []
        new_profiles = []
        for _ in range(self._answers.qsize()):
            answer, words = self._answers.get()
            self._words[answer.job_key, type(answer)] = words
            if isinstance(answer, Dump):
                new_dumps.append(answer)
            else:
                new_profiles.append(answer)
        return StacksReport(tuple(new_dumps), tuple(new_profiles), ChainMap(*reversed(self._words.values())))

    def health(self) -> SourceHealth:
        # One job's stacks that cannot be read are advice, not blindness.
        return SourceHealth(stack_requests.SOURCE, "", self._seconds)

    def close(self) -> None:
        """Each py-spy has a time limit of its own."""

    def _start(self, key: tuple[str, bool, bool], request: Request, job: JobReading) -> None:
        now = time.monotonic()
        paid_until = max(now, self._paid_until.get(job.key, now))
        reads = self._allowed is not False and not job.hidden and paid_until - now < SAVED_RUNS * SECONDS_PER_RUN
        if request.pid is None:
            runs = 2 * len(job.pids)
            turn = self._turns[0]
            work = partial(_dump, job, reads, self._access)
        elif reads:
            runs = RUNS_PER_BURST * (1 if request.is_routine else 3)
            turn = self._turns[1 + request.is_routine]
            work = partial(_profile, job, request, self._access.profile_samples)
        else:
            self._answers.put((Profile(job.key, now, request.pid), {}))
            return
        self._paid_until[job.key] = paid_until + runs * SECONDS_PER_RUN * reads
        self._running[key] = threading.Thread(
            target=self._serve, args=(turn, work, job.pid), name=job.owner.user, daemon=True
        )
        self._running[key].start()

    def _serve(self, turn: threading.Semaphore, work: Callable[[], Iterator[Answer]], job_pid: int) -> None:
        # A reading that hangs keeps its turn, so the next does not wait for ever.
        has_turn = turn.acquire(timeout=2 * stack_requests.MAX_BURST_SECONDS)
        started = time.monotonic()
        try:
            with bugs.contained("the stacks"):
                for answer, words in work():
                    kept = {key: text for key, text in words.items() if self._may_keep(key, job_pid)}
                    self._answers.put((answer, kept))
        finally:
            self._seconds = time.monotonic() - started
            if has_turn:
                turn.release()

    def _may_keep(self, key: str, job_pid: int) -> bool:
        """The job's owner will see these lines, and a job may start processes of other users."""
        pid = int(key.partition(":")[0])
        return bool(self._allowed) or owners.of_process(pid) == owners.of_process(job_pid) != -1


def _dump(job: JobReading, reads_stacks: bool, access: Access) -> Iterator[Answer]:
    """The kernel's view comes first, since py-spy may hang."""
    for reads in dict.fromkeys([False, reads_stacks]):
        began = time.monotonic()
        seen = dumps.take(job, reads, access)
        problem = "" if any(process.stack for process in seen) else seen[0].problem
        words = {process.place.key: process.words for process in seen if process.words}
        yield Dump(job.key, began, tuple(process.place for process in seen), problem, reads != reads_stacks), words


def _profile(job: JobReading, request: Request, samples: int) -> Iterator[Answer]:
    rank = next((part for part in job.ranks if part.pid == request.pid), job)
    workers = () if request.is_routine else rank.loader_pids
    profile, words = profiles.take(Profile(job.key, time.monotonic(), rank.pid), request.seconds, samples, workers)
    yield profile, {profile.hot_key: words} if words else {}
