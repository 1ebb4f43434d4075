"""The process's logs and phases. The training thread only counts, and each log's own thread does all its I/O."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import queue
import threading
import time
import weakref
from typing import Any, Callable, Iterator, NamedTuple

from . import events
from .guard import checked_number, guarded, warn

_BEAT_SECONDS = 2.0
_EXIT_SECONDS = 2.0  # all that a hung mount may add to an exit
_MAX_BACKLOG = 1000
_MAX_LOGS = 8
# Reading a TensorFlow variable costs more than a fast step can spare, so it is done only this often.
READ_SECONDS = 0.25
# These hold until a 0 ends them.
_STATES = ("phase/", "empty_queue/", "stopped_runner/")

_lock = threading.RLock()  # never held over I/O
_logs: dict[str, Log] = {}
workers: weakref.WeakSet[Any] = weakref.WeakSet()  # logs and TF1's monitors: each has stop() and a thread
phases: list[tuple[str, float]] = []
_pause: tuple[float, float | None] = (0.0, None)  # the time spent in phases, and where the clock stopped


def training_seconds() -> float:
    """A monotonic clock that stands still during phases."""
    paused_seconds, stopped_at = _pause
    return time.monotonic() - paused_seconds if stopped_at is None else stopped_at


class _Totals(NamedTuple):
    """Replaced whole, so that the writer needs no lock to read it."""

    step: int = 0
    wall_time: float = 0.0  # of the last step's end
    steps: int = 0
    timed_steps: int = 0
    seconds: float = 0.0
    wait_seconds: float = 0.0
    measured_seconds: float = 0.0  # those in which the wait was measured


class Log:
    """One logdir's counts, and the thread that writes them."""

    def __init__(self, logdir: str) -> None:
        self.file = events.EventFile(logdir)
        self.totals = self._written = _Totals()
        self.probes: dict[int, weakref.ref[Any]] = {}  # those at work: each has readings()
        self.times_fetches = False
        self._phases: dict[str, float] = {}
        self._states: set[str] = set()
        self._tasks: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self.thread = threading.Thread(target=self._run, name="tfwatchd-probe", daemon=True)
        self.thread.start()
        workers.add(self)

    def join(self, probe: object, times_fetches: bool = True) -> None:
        self.probes[id(probe)] = weakref.ref(probe)
        self.times_fetches = times_fetches

    def leave(self, probe: object) -> None:
        self.probes.pop(id(probe), None)

    def count(self, steps: int, seconds: float, wait_seconds: float = 0.0, measured_seconds: float = 0.0) -> None:
        step, wall_time, all_steps, timed_steps, all_seconds, waited, measured = self.totals
        self.totals = _Totals(
            step + steps,
            time.time() if steps else wall_time,
            all_steps + steps,
            timed_steps + (steps if seconds else 0),
            all_seconds + seconds,
            waited + wait_seconds,
            measured + measured_seconds,
        )

    def resume(self, step: int) -> None:
        self.totals = self.totals._replace(step=max(step, self.totals.step))

    def post(self, task: Callable[..., None], *arguments: Any) -> None:
        if self._tasks.qsize() < _MAX_BACKLOG:
            self._tasks.put(functools.partial(task, *arguments))

    def announce_phases(self) -> None:
        self.post(self._edge, self.totals, time.time(), dict(phases))

    @guarded
    def write_large(self, step: int, content: bytes) -> None:
        """A task, for a graph or a trace."""
        self.file.append(events.large_record(events.event(time.time(), step, content)))

    def stop(self) -> None:
        self._tasks.put(None)

    def _run(self) -> None:
        self.file.append(b"")
        due = time.monotonic() + _BEAT_SECONDS
        while True:
            try:
                task = self._tasks.get(timeout=max(0.0, due - time.monotonic()))
            except queue.Empty:
                task = self._beat
                due = time.monotonic() + _BEAT_SECONDS
            if task is None:
                break
            task()
        self._beat(last=True)
        self.file.close()

    @guarded
    def _edge(self, totals: _Totals, wall_time: float, declared: dict[str, float]) -> None:
        if totals.steps > self._written.steps:
            self._write(totals, wall_time, self._readings())
        self._phases = declared
        self._write(totals, wall_time, self._readings())

    @guarded
    def _beat(self, last: bool = False) -> None:
        readings = self._readings()
        with _lock:
            if not (last or self._tasks.empty()):
                return  # an edge has just come, and goes first
            # An edge may have been dropped while the disk hung.
            self._phases = dict(phases)
            totals = self.totals
        self._write(totals, time.time(), readings)

    def _readings(self) -> dict[str, float] | None:
        probes = list(filter(None, (reference() for reference in self.probes.copy().values())))
        values: dict[str, float] = {}
        for probe in probes:
            for tag, value in (probe.readings() or {}).items():
                values[tag] = max(value, values.get(tag, 0.0))
        return values if probes else None

    def _write(self, totals: _Totals, wall_time: float, readings: dict[str, float] | None) -> None:
        values = {**(readings or {}), **self._phases}
        written = self._written
        states = {tag for tag in values if tag.startswith(_STATES)}
        values.update(dict.fromkeys(self._states - states, 0.0))
        self._states = states
        if totals.steps > written.steps:
            self._written = totals
            wall_time = totals.wall_time
            timed_steps = totals.timed_steps - written.timed_steps
            seconds = totals.seconds - written.seconds
            if timed_steps > 0 and seconds > 0:
                values["steps_per_second"] = timed_steps / seconds
            measured_seconds = totals.measured_seconds - written.measured_seconds
            if measured_seconds > 0:
                ratio = (totals.wait_seconds - written.wait_seconds) / measured_seconds
                values["input_wait_ratio"] = min(1.0, max(0.0, ratio))
                if readings is None and self.times_fetches:
                    values["input_wait_seconds"] = 0.0
        elif readings is None and not values:
            return
        step = written.step if totals.steps < written.steps else totals.step
        self.file.append(events.record(events.event(wall_time, step, events.summary(values))))


@guarded
def open_log(logdir: Any) -> Log | None:
    if "://" in os.fsdecode(logdir):
        warn(f"cannot write to {logdir}", "give the probe a local or mounted directory")
        return None
    path = os.path.abspath(os.fsdecode(logdir))
    with _lock:
        _register_handlers()
        log = _logs.pop(path, None)
        if log is None:
            log = Log(path)
            if phases:
                log.announce_phases()
        log.file.may_make_logdir = True
        _logs[path] = log
        # A sweep opens a logdir for each trial, and must not pile up threads.
        for old in list(_logs)[:-_MAX_LOGS]:
            if not _logs[old].probes:
                _logs.pop(old).stop()
    return log


@functools.lru_cache(maxsize=None)
def _register_handlers() -> None:
    atexit.register(_at_exit)
    os.register_at_fork(after_in_child=_after_fork)


@guarded
def _at_exit() -> None:
    deadline = time.monotonic() + _EXIT_SECONDS
    running = list(workers)
    for worker in running:
        worker.stop()
    for worker in running:
        worker.thread.join(deadline - time.monotonic())


def _after_fork() -> None:
    global _lock  # noqa: PLW0603
    _lock = threading.RLock()
    for log in _logs.values():
        log.file.close()
    _logs.clear()
    workers.clear()


@contextlib.contextmanager
def phase(name: str, seconds: float | None = None) -> Iterator[None]:
    """Declares a pause in training, which may take `seconds`. A context manager, and a decorator."""
    entry = enter_phase(name, seconds)
    try:
        yield
    finally:
        leave_phase(entry)


@guarded
def enter_phase(name: str, seconds: float | None) -> tuple[str, float] | None:
    allowed = -1.0 if seconds is None else checked_number("a phase's seconds", seconds, -1.0)
    entry = (f"phase/{name}", 1.0 if allowed < 0 else max(2.0, allowed))
    with _lock:
        phases.append(entry)
        _phases_changed()
    return entry


@guarded
def leave_phase(entry: tuple[str, float] | None) -> None:
    with _lock:
        if entry in phases:
            phases.remove(entry)
            _phases_changed()


def _phases_changed() -> None:
    global _pause  # noqa: PLW0603
    now = training_seconds()
    _pause = (time.monotonic() - now, now if phases else None)
    for log in list(_logs.values()):
        log.announce_phases()
