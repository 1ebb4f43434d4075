"""The source for jobs with no log. It gives the counter of a job's training loop as a log of its own."""

import math
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter

from tfwatchd.core.frame import JobReading, Meaning, Point, Role, Series, SourceHealth
from tfwatchd.core.frame.missing import Missing
from tfwatchd.core.frame.stacks import StackActivity
from tfwatchd.core.history.progress import STACK
from tfwatchd.formats.tfevents.names import Origin
from tfwatchd.sources.linux import processes
from tfwatchd.sources.linux.processes import Stat
from tfwatchd.sources.runs.files import LogFile, LogsReport
from tfwatchd.sources.runs.finding import unread
from tfwatchd.sources.runs.finding.finder import Suspect
from tfwatchd.sources.stacks import marks
from tfwatchd.sources.stacks.counters import Counters, Step
from tfwatchd.sources.stacks.marks import Call
from tfwatchd.sources.stacks.variables import Variables, place_of
from tfwatchd.sources.worker import Remembering

LABEL = "the counter of its loop"
# About what it takes to import a framework.
MIN_CPU_SECONDS = 4
# The wait for the next sample is this share of the time so far, within these limits.
REST_RATIO = 0.1
MIN_REST_SECONDS = 2
STEPPING_REST_SECONDS = 10
MAX_REST_SECONDS = 60
# It makes the log unreadable, so that no rule takes it for silence.
UNSEEN = Missing("the last sample did not show its loop's counter")
_NO_WORK = {StackActivity.NETWORK, StackActivity.LOCK, StackActivity.EXITING}


def _series(step: Step, wall_time: float, is_due: bool) -> Series:
    meaning = Meaning(Role.STEP, counts_epochs=step.counts_epochs)
    return Series("step", LABEL, meaning, (Point(wall_time, step.number, float(is_due)),), 0, STACK, step.axis)


def _has_finished(step: Step, calls: Sequence[Call]) -> bool:
    """Its function has returned. One that runs a single epoch does too, but then the job evaluates or saves."""
    works = set(marks.activities(calls)) - _NO_WORK
    return bool(calls) and not works and step.place not in map(place_of, calls)


class _Dates:
    """When a sampled step was made. Dated by their sample, the last few before a hang would look like a slowdown."""

    def __init__(self) -> None:
        self._last = Point(-math.inf, 0, 0)
        self._rates = deque([0.0], 2)  # the lower counts, since a new axis brings a jump

    def of(self, step: int) -> float:
        before = self._last
        self._last = Point(time.time(), step, 0)
        gain = step - before.step
        seconds = self._last.wall_time - before.wall_time
        rate = min(self._rates)
        self._rates.append(gain / max(seconds, MIN_REST_SECONDS))
        return before.wall_time + gain / rate if 0 < gain < rate * seconds else self._last.wall_time


class Sampled:
    def __init__(self, stat: Stat) -> None:
        self.stat = stat
        self.due = self._began = time.monotonic()
        self._variables = Variables(stat.pid)
        self._counters = Counters()
        self._dates = _Dates()
        self._step: Step | None = None
        self._news: tuple[Series, ...] | Missing = UNSEEN

    def sample(self) -> None:
        values, calls = self._variables.sample()
        self._news = UNSEEN
        if step := self._counters.follow(values):
            self._step = step
            self._news = (_series(step, self._dates.of(step.number), is_due=True),)
        elif self._step and _has_finished(self._step, calls):
            self._news = (_series(self._step, time.time(), is_due=False),)
        now = time.monotonic()
        longest = STEPPING_REST_SECONDS if self._step else MAX_REST_SECONDS
        self.due = now + min(longest, max(MIN_REST_SECONDS, REST_RATIO * (now - self._began)))

    def take(self) -> LogFile:
        series = self._news
        if series is not UNSEEN:
            self._news = ()
        path = f"{LABEL} in {self.stat.key}"
        origin = Origin(None, "", None)
        return LogFile(path, path, 0, 0, "", origin, 0, STACK, LABEL, (self.stat,), bool(self._step), series=series)


class Loops:
    def __init__(self, allowed: bool | None) -> None:
        """The setting `stacks`. False reads no stack."""
        self._allowed = allowed is not False
        self._worker = Remembering("loops", LogsReport(), LogsReport.late)
        self._watched: dict[int, Sampled] = {}

    def ask(self, suspects: Sequence[Suspect], jobs: Sequence[JobReading]) -> None:
        self._worker.ask(partial(self._poll, suspects if self._allowed else (), jobs))

    def take(self, deadline: float) -> LogsReport:
        return self._worker.take(deadline)

    def health(self) -> SourceHealth:
        # One job's stack that does not answer is no blindness.
        return replace(self._worker.health(), problem="")

    def close(self) -> None:
        self._worker.close()

    def _poll(self, suspects: Sequence[Suspect], jobs: Sequence[JobReading]) -> LogsReport:
        """It samples one job at most, so many jobs cost no more than a few."""
        pids = map(attrgetter("pid"), unread.find(suspects, jobs, MIN_CPU_SECONDS))
        for stat in processes.read_stats(set(pids) - self._watched.keys()):
            self._watched[stat.pid] = Sampled(stat)
        logged = set[int]().union(*(job.pids for job in jobs if {*job.files, *job.other_files} - {LABEL}))
        self._watched = {
            pid: watched
            for pid, watched in self._watched.items()
            if pid not in logged and processes.is_alive(watched.stat)
        }
        first = min(self._watched.values(), key=attrgetter("due"), default=None)
        if first and first.due <= time.monotonic():
            first.sample()
        return LogsReport(files=tuple(map(Sampled.take, self._watched.values())))
