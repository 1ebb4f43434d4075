"""Opt-in probes inside a trainer, which write ordinary TensorBoard summaries. See docs/probes.md.

This file stands alone, so that it can be copied beside a trainer: Python 3.7, and frameworks only on use.
The training thread only counts. Each log's own thread does all its I/O.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib
import itertools
import logging
import operator
import os
import queue
import struct
import sys
import tempfile
import threading
import time
import weakref
from typing import Any, Callable, Iterable, Iterator, NamedTuple, TypeVar, cast

__all__ = ["KerasCallback", "SessionHook", "phase", "watch"]

_BEAT_SECONDS = 2.0
_EXIT_SECONDS = 2.0  # all that a hung mount may add to an exit
_MAX_BACKLOG = 1000
_MAX_LOGS = 8
_WARM_UP_SECONDS, _WARM_UP_STEPS = 10.0, 20
# Reading a TensorFlow variable costs more than a fast step can spare, so it is done only this often.
_READ_SECONDS = 0.25
# These hold until a 0 ends them.
_STATES = ("phase/", "empty_queue/", "stopped_runner/")

_Loader = TypeVar("_Loader", bound=Iterable[Any])
_Function = TypeVar("_Function", bound=Callable[..., Any])

_logger = logging.getLogger("tfwatchd.probe")
_warned: set[str] = set()
_lock = threading.RLock()  # never held over I/O
_logs: dict[str, _Log] = {}
_serials = itertools.count()
_phases: list[tuple[str, float]] = []
_pause: tuple[float, float | None] = (0.0, None)  # the time spent in phases, and where the clock stopped


def _warn(subject: str, detail: object) -> None:
    if subject not in _warned:
        _warned.add(subject)
        _logger.warning("tfwatchd: %s: %s; training goes on", subject, detail)


def _guarded(function: _Function) -> _Function:
    """Turns a failure into one warning and None."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except Exception as error:
            _warn(f"the probe failed in {function.__qualname__}", repr(error))
            return None

    return cast(_Function, call)


def _number(name: str, value: Any, default: float) -> float:
    with contextlib.suppress(Exception):
        if 0 <= float(value) < 2**63:
            return float(value)
    _warn(f"{name} is ignored", f"{value!r} is not a finite number of 0 or more")
    return default


def _training_seconds() -> float:
    """A monotonic clock that stands still during phases."""
    paused_seconds, stopped_at = _pause
    return time.monotonic() - paused_seconds if stopped_at is None else stopped_at


@functools.lru_cache(maxsize=None)
def _subclass(*bases: Any) -> Any:
    return type(bases[0].__name__, bases, {})


def _new(ours: Any, theirs: Any) -> Any:
    """An instance of our class and a framework's, which cannot be named at import."""
    return object.__new__(ours if issubclass(ours, theirs) else _subclass(ours, theirs))


def _recast(thing: Any, ours: Any, **attributes: Any) -> Any:
    copy = _new(ours, type(thing))
    vars(copy).update(vars(thing), **attributes)
    return copy


# Event files


@functools.lru_cache(maxsize=None)
def _crc_of_byte(crc: int) -> int:
    for _ in range(8):
        crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc


def _checksum(data: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _crc_of_byte((crc ^ byte) & 0xFF) ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _record(data: bytes) -> bytes:
    length = struct.pack("<Q", len(data))
    return length + _checksum(length) + data + _checksum(data)


def _large_record(data: bytes) -> bytes:
    """Framed by TensorFlow: our checksum would compete with training for the GIL, for seconds."""
    with tempfile.NamedTemporaryFile() as file:
        with importlib.import_module("tensorflow").io.TFRecordWriter(file.name) as writer:
            writer.write(data)
        return file.read()


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _field(number: int, data: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _event(wall_time: float, step: int, what: bytes) -> bytes:
    return struct.pack("<BdB", 1 << 3 | 1, wall_time, 2 << 3) + _varint(step % 2**64) + what


def _summary(values: dict[str, float]) -> bytes:
    scalars = (
        _field(1, f"tfwatchd/{tag}".encode(errors="replace")) + struct.pack("<Bf", 2 << 3 | 5, value)
        for tag, value in values.items()
    )
    return _field(5, b"".join(_field(1, scalar) for scalar in scalars))


class _File:
    def __init__(self, logdir: str) -> None:
        self.logdir = logdir
        self.fd: int | None = None
        self.size = 0
        self.may_make_logdir = True  # only a probe that starts may bring back a deleted one

    def append(self, record: bytes) -> None:
        try:
            if self.fd is not None and not os.fstat(self.fd).st_nlink:
                self.close()
            fd = self._open() if self.fd is None else self.fd
            self.may_make_logdir = False
            if not self.size:
                record = _record(_event(time.time(), 0, _field(3, b"brain.Event:2"))) + record
            if os.pwrite(fd, record, self.size) < len(record):
                os.ftruncate(fd, self.size)  # TensorBoard reads nothing after a torn record
                raise OSError("the disk or the quota is full")
            self.size += len(record)
        except (OSError, ValueError) as error:
            _warn(f"cannot write to {self.logdir}", error)

    def _open(self) -> int:
        if self.may_make_logdir:
            os.makedirs(self.logdir, exist_ok=True)
        name = f"events.out.tfevents.{int(time.time())}.{os.uname().nodename}.{os.getpid()}.{next(_serials)}.tfwatchd"
        self.fd = os.open(os.path.join(self.logdir, name), os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_CLOEXEC, 0o666)
        self.size = 0
        return self.fd

    def close(self) -> None:
        fd, self.fd = self.fd, None
        if fd is not None:
            with contextlib.suppress(OSError):
                os.close(fd)


class _Totals(NamedTuple):
    """Replaced whole, so that the writer needs no lock to read it."""

    step: int = 0
    wall_time: float = 0.0  # of the last step's end
    steps: int = 0
    timed_steps: int = 0
    seconds: float = 0.0
    wait_seconds: float = 0.0
    measured_seconds: float = 0.0  # those in which the wait was measured


class _Log:
    """One logdir's counts, and the thread that writes them."""

    def __init__(self, logdir: str) -> None:
        self.file = _File(logdir)
        self.totals = self._told = _Totals()
        self.probes: dict[int, weakref.ref[Any]] = {}  # those at work: each has readings()
        self.times_fetches = False
        self._phases: dict[str, float] = {}
        self._states: set[str] = set()
        self._tasks: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self.thread = threading.Thread(target=self._run, name="tfwatchd-probe", daemon=True)
        self.thread.start()

    def join(self, probe: object) -> None:
        self.probes[id(probe)] = weakref.ref(probe)
        self.times_fetches = not isinstance(probe, _Monitor)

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
        self.post(self._edge, self.totals, time.time(), dict(_phases))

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

    @_guarded
    def _edge(self, totals: _Totals, wall_time: float, phases: dict[str, float]) -> None:
        if totals.steps > self._told.steps:
            self._write(totals, wall_time, self._readings())
        self._phases = phases
        self._write(totals, wall_time, self._readings())

    @_guarded
    def _beat(self, last: bool = False) -> None:
        readings = self._readings()
        with _lock:
            if not (last or self._tasks.empty()):
                return  # an edge has just come, and goes first
            # An edge may have been dropped while the disk hung.
            self._phases, totals = dict(_phases), self.totals
        self._write(totals, time.time(), readings)

    def _readings(self) -> dict[str, float] | None:
        probes = [probe for probe in (each() for each in self.probes.copy().values()) if probe is not None]
        values: dict[str, float] = {}
        for probe in probes:
            for tag, value in (probe.readings() or {}).items():
                values[tag] = max(value, values.get(tag, 0.0))
        return values if probes else None

    def _write(self, totals: _Totals, wall_time: float, readings: dict[str, float] | None) -> None:
        values, told = {**(readings or {}), **self._phases}, self._told
        states = {tag for tag in values if tag.startswith(_STATES)}
        values.update(dict.fromkeys(self._states - states, 0.0))
        self._states = states
        if totals.steps > told.steps:
            self._told, wall_time = totals, totals.wall_time
            if totals.timed_steps > told.timed_steps and totals.seconds > told.seconds:
                values["steps_per_second"] = (totals.timed_steps - told.timed_steps) / (totals.seconds - told.seconds)
            if totals.measured_seconds > told.measured_seconds:
                ratio = (totals.wait_seconds - told.wait_seconds) / (totals.measured_seconds - told.measured_seconds)
                values["input_wait_ratio"] = min(1.0, max(0.0, ratio))
                if readings is None and self.times_fetches:
                    values["input_wait_seconds"] = 0.0
        elif readings is None and not values:
            return
        step = told.step if totals.steps < told.steps else totals.step
        self.file.append(_record(_event(wall_time, step, _summary(values))))


@_guarded
def _open_log(logdir: Any) -> _Log | None:
    if "://" in os.fsdecode(logdir):
        _warn(f"cannot write to {logdir}", "give the probe a local or mounted directory")
        return None
    path = os.path.abspath(os.fsdecode(logdir))
    with _lock:
        _register_handlers()
        log = _logs.pop(path, None)
        if log is None:
            log = _Log(path)
            if _phases:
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


@_guarded
def _at_exit() -> None:
    deadline = time.monotonic() + _EXIT_SECONDS
    # Monitors first, since they hand their last trace to a log.
    groups: list[list[Any]] = [list(_monitors), list(_logs.values())]
    for workers in groups:
        for worker in workers:
            worker.stop()
        for worker in workers:
            worker.thread.join(max(0.1, deadline - time.monotonic()))


def _after_fork() -> None:
    global _lock  # noqa: PLW0603
    _lock = threading.RLock()
    for log in _logs.values():
        log.file.close()
    _logs.clear()
    _monitors.clear()


# Phases


@contextlib.contextmanager
def phase(name: str, seconds: float | None = None) -> Iterator[None]:
    """Declares a pause in training, which may take `seconds`. A context manager, and a decorator."""
    entry = _enter_phase(name, seconds)
    try:
        yield
    finally:
        _leave_phase(entry)


@_guarded
def _enter_phase(name: str, seconds: float | None) -> tuple[str, float] | None:
    allowed = -1.0 if seconds is None else _number("a phase's seconds", seconds, -1.0)
    entry = (f"phase/{name}", 1.0 if allowed < 0 else max(2.0, allowed))
    with _lock:
        _phases.append(entry)
        _phases_changed()
    return entry


@_guarded
def _leave_phase(entry: tuple[str, float] | None) -> None:
    with _lock:
        if entry in _phases:
            _phases.remove(entry)
            _phases_changed()


def _phases_changed() -> None:
    global _pause  # noqa: PLW0603
    now = _training_seconds()
    _pause = (time.monotonic() - now, now if _phases else None)
    for log in list(_logs.values()):
        log.announce_phases()


# Any loader


def watch(iterable: _Loader, logdir: str | os.PathLike[str], first_step: int = 0) -> _Loader:
    """Wraps a loader, to log its step rate, the time spent waiting for it, and a heartbeat."""
    watched = _wrap(iterable, logdir, first_step)
    return iterable if watched is None else cast(_Loader, watched)


@_guarded
def _wrap(iterable: Any, logdir: Any, first_step: int) -> Any:
    log = _open_log(logdir)
    if log is None:
        return None
    log.resume(int(_number("first_step", first_step, 0)))
    if not _is_dataset(iterable):
        return (_WatchedIterator if hasattr(type(iterable), "__next__") else _Watched)(iterable, log.file.logdir)
    # TensorFlow and Keras accept only a real data set, so a copy of it gets our __iter__.
    dataset = iterable.with_options(sys.modules["tensorflow"].data.Options())
    return _recast(dataset, _WatchedDataset, _tfwatchd_logdir=log.file.logdir)


def _is_dataset(thing: object) -> bool:
    return any(each.__name__ == "DatasetV2" for each in type(thing).__mro__)


class _Pass:
    """One pass over a loader. A step runs from the start of one fetch to the start of the next."""

    def __init__(self, logdir: str) -> None:
        self._log = _open_log(logdir)
        self._asked_at: float | None = None  # of the fetch under way
        self._got_at: float | None = None  # of the batch in use
        self._wait_seconds = 0.0

    def fetch(self, function: Callable[..., Any], *arguments: Any, is_batch: bool = True) -> Any:
        log, asked_at = self._log, _training_seconds()
        if log is None:
            return function(*arguments)
        if self._got_at is None:
            log.join(self)
        else:
            seconds = self._wait_seconds + asked_at - self._got_at
            log.count(1, seconds, self._wait_seconds, seconds)
            self._got_at, self._wait_seconds = None, 0.0
        is_batch = is_batch and not _phases
        self._asked_at = asked_at
        try:
            result = function(*arguments)
            now = _training_seconds()
            self._wait_seconds += now - asked_at
            self._got_at = now if is_batch else None
            return result
        finally:
            self._asked_at = None
            if self._got_at is None:
                log.leave(self)

    def readings(self) -> dict[str, float]:
        asked_at = self._asked_at
        return {"input_wait_seconds": 0.0 if asked_at is None else _training_seconds() - asked_at}

    def __del__(self) -> None:
        # The loop was left early. That may be long ago, so its last step has no duration.
        with contextlib.suppress(Exception):
            if self._log is not None and self._got_at is not None:
                self._log.leave(self)
                self._log.count(1, 0.0)


class _Proxy:
    _wrapped: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_wrapped"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._wrapped, name, value)

    def __len__(self) -> int:
        return len(self._wrapped)

    def __bool__(self) -> bool:
        return bool(self._wrapped)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """Keras and others choose what to do with a loader by isinstance."""
        return self._wrapped.__class__


class _Watched(_Proxy):
    def __init__(self, iterable: Any, logdir: str) -> None:
        vars(self).update(_wrapped=iterable, _logdir=logdir)

    def __iter__(self) -> Iterator[Any]:
        this_pass = _Pass(self._logdir)
        return _Batches(this_pass.fetch(iter, self._wrapped, is_batch=False), this_pass)

    def __getitem__(self, index: Any) -> Any:
        return self._wrapped[index]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return watch, (self._wrapped, self._logdir)


class _WatchedIterator(_Watched):
    def __next__(self) -> Any:
        if "_batches" not in vars(self):
            vars(self)["_batches"] = _Batches(self._wrapped, _Pass(self._logdir))
        return next(self._batches)


class _Batches(_Proxy):
    """Not a generator, which would end at the first error that a loader can survive."""

    def __init__(self, iterator: Any, this_pass: _Pass) -> None:
        vars(self).update(_wrapped=iterator, _pass=this_pass)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return self._pass.fetch(next, self._wrapped)


class _WatchedDataset:
    _tfwatchd_logdir: str

    def __iter__(self) -> Any:
        make = super().__iter__  # type: ignore[misc]
        if not sys.modules["tensorflow"].executing_eagerly():
            return make()
        this_pass = _Pass(self._tfwatchd_logdir)
        iterator = this_pass.fetch(make, is_batch=False)
        with contextlib.suppress(Exception):
            return _recast(iterator, _DatasetBatches, _tfwatchd_pass=this_pass, _tfwatchd_original=iterator)
        return iterator


class _DatasetBatches:
    _tfwatchd_pass: _Pass

    def __next__(self) -> Any:
        fetch = super().__next__  # type: ignore[misc]
        return self._tfwatchd_pass.fetch(fetch) if sys.modules["tensorflow"].executing_eagerly() else fetch()

    def get_next_as_optional(self) -> Any:
        _warn("watch() sees only for loops and next()", "with model.fit, use KerasCallback")
        return super().get_next_as_optional()  # type: ignore[misc]


# Keras


class _Fetches(NamedTuple):
    asked_wall_time: float = 0.0
    got_wall_time: float = 0.0
    blocked_seconds: float = 0.0


class _Timer:
    """Times the fetches of a Keras that makes them in Python, before its compiled step. No prefetch can mislead it."""

    def __init__(self, function: Any) -> None:
        self.function, self._fetches = function, _Fetches()

    def read(self) -> _Fetches:
        return self._fetches

    def train(self, iterator: Any) -> Any:
        if not (hasattr(iterator, "get_next_as_optional") and hasattr(iterator, "__dict__")):
            return self.function(iterator)
        vars(iterator)["get_next_as_optional"] = functools.partial(self._fetch, iterator.get_next_as_optional)
        try:
            return self.function(iterator)
        finally:
            vars(iterator).pop("get_next_as_optional", None)

    def _fetch(self, fetch: Any) -> Any:
        asked, (_, got, blocked_seconds) = time.time(), self._fetches
        self._fetches = _Fetches(asked, got, blocked_seconds)
        try:
            return fetch()
        finally:
            got = time.time()
            self._fetches = _Fetches(asked, got, blocked_seconds + got - asked)


class _Stamps:
    """Times the fetches that a compiled step makes, inside the tf.data pipeline and with no Python on their path."""

    def __init__(self) -> None:
        tf = self._tf = importlib.import_module("tensorflow")
        # Bare handles, since a distribution strategy would mirror a tf.Variable.
        with tf.device("/cpu:0"):
            self._handles = [
                tf.raw_ops.VarHandleOp(dtype=tf.float64, shape=[], shared_name=f"tfwatchd_{next(_serials)}")
                for _ in _Fetches._fields
            ]

    def reset(self) -> None:
        for handle in self._handles:
            self._tf.raw_ops.AssignVariableOp(resource=handle, value=self._tf.constant(0, self._tf.float64))

    def read(self) -> _Fetches:
        tf = self._tf
        return _Fetches(*(float(tf.raw_ops.ReadVariableOp(resource=each, dtype=tf.float64)) for each in self._handles))

    def around(self, dataset: Any) -> Any:
        tf = self._tf
        asked_handle, got_handle, blocked_handle = self._handles

        def ask(_: Any) -> Any:
            now = tf.timestamp()
            tf.raw_ops.AssignVariableOp(resource=asked_handle, value=now)
            return now

        def get(asked: Any, batch: Any) -> Any:
            now = tf.timestamp()
            tf.raw_ops.AssignVariableOp(resource=got_handle, value=now)
            tf.raw_ops.AssignAddVariableOp(resource=blocked_handle, value=now - asked)
            return batch

        def mapped(source: Any, function: Any) -> Any:
            function = tf.autograph.experimental.do_not_convert(function)
            # Handing these few ops to the thread pool costs more than running them.
            with contextlib.suppress(ImportError, AttributeError, TypeError):
                maps = importlib.import_module("tensorflow.python.data.ops.map_op")
                return maps._MapDataset(source, function, use_inter_op_parallelism=False, preserve_cardinality=True)
            return source.map(function)

        # tf.data would append a prefetch, and we would time that instead of the model. So it goes before the stamps.
        # Being stateful, they are not parallelised. Zip asks its inputs in order.
        given = dataset.options()
        may_prefetch = False not in (given.experimental_optimization.inject_prefetch, given.autotune.enabled)
        if may_prefetch and "Prefetch" not in type(dataset).__name__:
            dataset = dataset.prefetch(tf.data.AUTOTUNE)
        options = tf.data.Options()
        options.experimental_optimization.inject_prefetch = False
        asks = mapped(tf.data.Dataset.from_tensors(0).repeat(), ask)
        return mapped(tf.data.Dataset.zip((asks, dataset)), get).with_options(options)


class _FitDataset:
    """Stamped only when fit iterates it directly: behind a prefetch of Keras's own, the stamps would mislead."""

    _tfwatchd_stamped: Callable[[], Any]

    def __iter__(self) -> Any:
        stamped = self._tfwatchd_stamped()
        return super().__iter__() if stamped is None else iter(stamped)  # type: ignore[misc]


def _is_in_fit(thread_id: int) -> bool:
    frame = sys._current_frames().get(thread_id)
    while frame is not None and frame.f_code.co_name != "fit":
        frame = frame.f_back
    return frame is not None


class KerasCallback:
    """Logs the step rate within an epoch, and the input wait of a data set that went through `watch`.

    A step ends where the next begins: overriding on_train_batch_end would make Keras wait for the GPU at every step.
    """

    model: Any
    _supports_tf_logs = True

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        keras = sys.modules.get("tf_keras") or sys.modules.get("keras") or importlib.import_module("tensorflow.keras")
        return _new(cls, keras.callbacks.Callback)

    def __init__(self, logdir: str | os.PathLike[str]) -> None:
        super().__init__()
        self._logdir = logdir
        self._log: _Log | None = None
        self._watching = False
        self._stamps: _Stamps | None = None  # kept, since a pipeline with new ones must be traced anew
        self._timer: _Timer | _Stamps | None = None
        self._evaluation: tuple[str, float] | None = None
        self._began_at: float | None = None  # of the step under way
        self._fit_thread: int | None = None
        self._batch = self._read_batch = 0
        self._tails_seconds: list[float] = []

    def watch(self, dataset: _Loader) -> _Loader:
        """The same tf.data.Dataset, for a fit with this callback. Make it the pipeline's last stage."""
        self._watching = True
        watched = self._wrap(dataset) if _is_dataset(dataset) else None
        return dataset if watched is None else cast(_Loader, watched)

    @_guarded
    def _wrap(self, dataset: Any) -> Any:
        around = functools.lru_cache(maxsize=1)(lambda stamps: stamps.around(dataset))

        @_guarded
        def stamped() -> Any:
            return around(self._timer) if isinstance(self._timer, _Stamps) else None

        copy = dataset.with_options(sys.modules["tensorflow"].data.Options())
        return _recast(copy, _FitDataset, _tfwatchd_stamped=stamped)

    def _iterations(self) -> int:
        iterations: Any = getattr(getattr(self.model, "optimizer", None), "iterations", 0)
        return int(iterations.numpy() if hasattr(iterations, "numpy") else iterations)

    def _steps_per_execution(self) -> int:
        return int(getattr(self.model, "steps_per_execution", None) or 1)

    @_guarded
    def on_train_begin(self, logs: Any = None) -> None:
        self._rest()
        self._log, self._timer = _open_log(self._logdir), None
        self._fit_thread = threading.get_ident() if _is_in_fit(threading.get_ident()) else None
        if self._log is not None and self._watching:
            function = self.model.train_function
            names = getattr(getattr(function, "__code__", None), "co_names", ())
            is_compiled = hasattr(function, "get_concrete_function") or "get_next_as_optional" not in names
            if is_compiled or self._steps_per_execution() > 1:
                self._stamps = self._stamps or _Stamps()
                self._stamps.reset()
                self._timer = self._stamps
            else:
                self._timer = _Timer(function)

    @_guarded
    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self._log is not None:
            self._began_at = None
            self._log.join(self)

    @_guarded
    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self._log is None:
            return
        if self._began_at is not None:
            self._end_step(self._log, batch - self._batch)
        else:
            # Only here have other callbacks restored a backup, or compiled anew.
            iterations = self._iterations()
            self._log.resume(iterations)
            self._iterations_at_batch_0 = iterations - batch
            if isinstance(self._timer, _Timer) and self.model.train_function != self._timer.train:
                self._timer.function, self.model.train_function = self.model.train_function, self._timer.train
            self._fetches = self._timer.read() if self._timer else _Fetches()
            self._began_at = self._read_at = _training_seconds()
            self._read_batch = batch
        self._batch, self._in_phase = batch, bool(_phases)

    def _end_step(self, log: _Log, steps: int, last: bool = False) -> None:
        now, began_at = _training_seconds(), cast(float, self._began_at)
        self._began_at = now
        wait_seconds, seconds = None, now - self._read_at
        if self._timer and (isinstance(self._timer, _Timer) or last or seconds >= _READ_SECONDS):
            wait_seconds = self._wait_seconds(self._timer.read(), self._batch + steps - self._read_batch, seconds)
            self._read_at, self._read_batch = now, self._batch + steps
        if not self._in_phase:
            log.count(steps, now - began_at, wait_seconds or 0.0, 0.0 if wait_seconds is None else seconds)

    def _wait_seconds(self, after: _Fetches, steps: int, seconds: float) -> float | None:
        before, self._fetches = self._fetches, after
        if not after.got_wall_time:
            return None
        blocked_seconds = after.blocked_seconds - before.blocked_seconds
        if isinstance(self._timer, _Timer) or self._steps_per_execution() == 1:
            return blocked_seconds
        # Within one execution, fetches overlap with work. What follows its last batch is one step's work, or more.
        self._tails_seconds = [*self._tails_seconds[-7:], time.time() - after.got_wall_time]
        work_seconds = sorted(self._tails_seconds)[len(self._tails_seconds) // 4]
        return min(blocked_seconds, max(0.0, seconds - steps * work_seconds))

    def _end_steps(self) -> None:
        if self._log is not None and self._began_at is not None:
            # The epoch's last execution can be short, or find the data at its end.
            most = self._steps_per_execution()
            steps = self._iterations() - self._iterations_at_batch_0 - self._batch
            self._end_step(self._log, steps if 0 <= steps <= most else most, last=True)
            self._began_at = None

    def _rest(self) -> None:
        self._began_at = None
        self.on_test_end()
        if self._log is not None:
            self._log.leave(self)
        if isinstance(self._timer, _Timer) and self.model.train_function == self._timer.train:
            self.model.train_function = self._timer.function

    @_guarded
    def on_test_begin(self, logs: Any = None) -> None:
        if self._log is not None and id(self) in self._log.probes:
            self._end_steps()
            self._evaluation = self._evaluation or _enter_phase("evaluation", None)

    def on_test_end(self, logs: Any = None) -> None:
        entry, self._evaluation = self._evaluation, None
        _leave_phase(entry)

    @_guarded
    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        try:
            self._end_steps()
        finally:
            self._rest()

    @_guarded
    def readings(self) -> dict[str, float]:
        # Keras tells no callback when fit raises, and a notebook lives on after it.
        if self._fit_thread is not None and not _is_in_fit(self._fit_thread):
            self._rest()
        began_at, (asked, got, _) = self._began_at, self._timer.read() if self._timer else _Fetches()
        if began_at is not None and asked > got:
            return {"input_wait_seconds": max(0.0, min(time.time() - asked, _training_seconds() - began_at))}
        return {"input_wait_seconds": 0.0} if asked else {}


# TF1 sessions

_QUEUES = ("FIFOQueue", "RandomShuffleQueue", "PaddingFIFOQueue", "PriorityQueue")
_INPUTS = ("QueueDequeue", "IteratorGetNext", "MultiDeviceIteratorGetNext", "ReaderRead")
_QUIET_RUNS = 100  # fast steps on end that did not wait
_monitors: weakref.WeakSet[_Monitor] = weakref.WeakSet()


def _upstream(ops: Iterable[Any], fed: Any = ()) -> set[Any]:
    """These ops, and all that run when they do."""
    found, waiting = set(), list(ops)
    while waiting:
        op = waiting.pop()
        if op not in found:
            found.add(op)
            waiting += [tensor.op for tensor in op.inputs if tensor.name not in fed]
            waiting += op.control_inputs
    return found


def _queues_of(op: Any) -> set[Any]:
    handle = op.inputs[1 if op.type.startswith("ReaderRead") else 0]
    return {each for each in _upstream([handle.op]) if each.type.startswith(_QUEUES)}


def _queues_read_by(ops: Iterable[Any]) -> set[Any]:
    return {each for op in ops if op.type.startswith(("QueueDequeue", "ReaderRead")) for each in _queues_of(op)}


def _floor(queue_op: Any) -> int:
    return int(queue_op.get_attr("min_after_dequeue")) if queue_op.type.startswith("RandomShuffle") else 0


class _Plan(NamedTuple):
    """What one combination of fetches and feeds does."""

    request: Any
    queues: set[Any]
    steps: int
    arguments: Any  # kept alive, since their ids are the key


class _Graph:
    """The ops that we add to a graph. None of them runs unless we fetch it."""

    def __init__(self, tf: Any, graph: Any) -> None:
        self.tf, self.graph = tf, graph
        self.ops = graph.get_operations()
        self.global_step = tf.train.get_global_step(graph)
        counter = None if self.global_step is None else self.global_step.op
        self.increments = {op for op in self.ops if op.type.startswith("AssignAdd") and op.inputs[0].op is counter}
        self.queue_states: dict[Any, Any] = {}
        self.waits: dict[Any, Any] = {}
        self._plans: dict[Any, _Plan] = {}
        self._add_ops()

    @_guarded
    def _add_ops(self) -> None:
        tf, graph = self.tf, self.graph
        with graph.as_default(), graph.name_scope("tfwatchd/"), graph.control_dependencies(None), graph.device(None):
            with graph.device("/cpu:0"):
                started = tf.timestamp()
            # Ops inside a cond or a loop are not fetchable.
            for op in filter(graph.is_fetchable, self.ops):
                if op.type.startswith(_QUEUES):
                    version = "V2" if op.type.endswith("V2") else ""
                    with graph.device(op.device):
                        self.queue_states[op] = [
                            getattr(tf.raw_ops, name + version)(handle=op.outputs[0])
                            for name in ("QueueSize", "QueueIsClosed")
                        ]
                elif op.type.startswith(_INPUTS):
                    with graph.device("/cpu:0"), graph.control_dependencies([op]):
                        self.waits[op] = tf.timestamp() - started

    def plan(self, fetches: Any, feeds: Any) -> _Plan:
        fetches, feeds = self.tf.nest.flatten(fetches), self.tf.nest.flatten(list(feeds)) if feeds else []
        key = (len(feeds), *[each if isinstance(each, str) else id(each) for each in fetches + feeds])
        if key not in self._plans:
            if len(self._plans) > 100:
                self._plans.clear()
            fed = {each.name for each in self._elements(feeds)}
            ops = _upstream(
                (getattr(each, "op", each) for each in self._elements(fetches) if each.name not in fed), fed
            )
            # Only the inputs that this run reads anyway: timing another would take a batch from it.
            waits = [self.waits.get(op) for op in ops if op.type.startswith(_INPUTS)]
            request = None
            if waits and all(each is not None for each in waits):
                request = self.tf.train.SessionRunArgs(waits if len(waits) > 1 else waits[0])
            steps = int(not self.increments or not self.increments.isdisjoint(ops))
            self._plans[key] = _Plan(request, _queues_read_by(ops), steps, (fetches, feeds))
        return self._plans[key]

    def _elements(self, things: list[Any]) -> Iterator[Any]:
        for thing in things:
            if hasattr(thing, "dense_shape"):  # sparse
                yield from (part for part in (thing.indices, thing.values, thing.dense_shape) if part is not None)
            else:
                yield self.graph.as_graph_element(thing)

    def root_of(self, queues: set[Any], empty: set[Any]) -> Any:
        """The empty queue furthest upstream of these, if one of them is empty."""
        enqueues = [op for op in self.ops if op.type.startswith("QueueEnqueue")]
        root, empty = None, set(empty)
        while queues & empty:
            root = min(queues & empty, key=operator.attrgetter("name"))
            empty.remove(root)
            queues = _queues_read_by(_upstream(op for op in enqueues if root in _queues_of(op)))
        return root

    def runner_trouble(self, queue_op: Any, session: Any) -> str | None:
        runners = [each for each in self.graph.get_collection("queue_runners") if each.name == queue_op.name]
        # A runner's own count includes threads that were made and never started.
        for thread in threading.enumerate():
            target = getattr(thread, "_target", None)
            if getattr(target, "__self__", None) in runners and getattr(target, "__name__", "") != "_close_on_stop":
                return None
        if any(runner._runs_per_session.get(session) == 0 for runner in runners):
            return "its queue runner's threads have all ended"
        return "its queue runner was never started: call tf.train.start_queue_runners" if runners else None


class _Run(NamedTuple):
    began_at: float
    plan: _Plan


class _Monitor:
    """Looks at one session's queues. Apart from the writer, since a session can hang as well as a disk."""

    def __init__(self, graph: _Graph, session: Any, log: _Log, hang_seconds: float) -> None:
        self.graph, self.log, self._hang_seconds = graph, log, hang_seconds
        self.run: _Run | None = None  # under way
        self.large_events: list[bytes] = []
        self._session = weakref.ref(session)
        self._fills: dict[str, float] = {}
        self._hang: tuple[_Run, str, str | None] | None = None
        self._stopped = threading.Event()
        self.thread = threading.Thread(target=self._watch, name="tfwatchd-queues", daemon=True)
        _monitors.add(self)
        log.join(self)

    def stop(self) -> None:
        self._stopped.set()

    def _watch(self) -> None:
        # A hook is not told when its session ends with an error.
        while not self._stopped.is_set() and not getattr(self._session(), "_closed", True):
            self._look()
            self._hand_over()
            self._stopped.wait(_BEAT_SECONDS / 2)
        self.log.leave(self)
        self._hand_over()

    @_guarded
    def _hand_over(self) -> None:
        while self.large_events:
            self.log.post(self.log.file.append, _large_record(self.large_events.pop(0)))

    @_guarded
    def _look(self) -> None:
        session, run, graph = self._session(), self.run, self.graph
        if session is None or not graph.queue_states:
            return
        # Pool -1 is this thread: the session's own may all be blocked.
        options = graph.tf.RunOptions(timeout_in_ms=5000, inter_op_thread_pool=-1)
        try:
            states = dict(zip(graph.queue_states, session.run(list(graph.queue_states.values()), options=options)))
        except Exception:
            self._fills = {}
            if session._closed:
                return
            raise
        self._fills = {
            f"queue/{op.name}/queue_fill": min(1.0, max(0, size - _floor(op)) / (op.get_attr("capacity") - _floor(op)))
            for op, (size, _) in states.items()
            if op.get_attr("capacity") > _floor(op)
        }
        if run is None or run is not self.run or _training_seconds() - run.began_at < self._hang_seconds:
            return
        # A closed queue blocks nobody: it raises.
        empty = {op for op, (size, closed) in states.items() if size <= _floor(op) and not closed}
        root = graph.root_of(run.plan.queues, empty)
        if root is not None:
            trouble = graph.runner_trouble(root, session)
            is_news = self._hang is None or self._hang[0] is not run
            self._hang = (run, root.name, trouble)
            if is_news:
                seconds, why = _training_seconds() - run.began_at, f"; {trouble}" if trouble else ""
                _logger.warning("tfwatchd: a step has waited %.0f s on the empty queue %r%s", seconds, root.name, why)

    def readings(self) -> dict[str, float]:
        values, hang = dict(self._fills), self._hang
        if hang is not None and hang[0] is self.run:
            run, name, trouble = hang
            values[f"empty_queue/{name}"] = _training_seconds() - run.began_at
            if trouble:
                values[f"stopped_runner/{name}"] = 1.0
        return values


class SessionHook:
    """A TF1 SessionRunHook: logs the graph, step rate, input wait, queues and traces, and says what a hang waits on."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        return _new(cls, importlib.import_module("tensorflow").compat.v1.train.SessionRunHook)

    def __init__(self, logdir: str | os.PathLike[str], trace_seconds: float = 600, hang_seconds: float = 20) -> None:
        self._tf = importlib.import_module("tensorflow").compat.v1
        self._logdir = logdir
        self._trace_seconds = _number("trace_seconds", trace_seconds, 600)
        self._hang_seconds = _number("hang_seconds", hang_seconds, 20)
        self._graph: _Graph | None = None
        self._monitor: _Monitor | None = None
        self._graph_is_logged = False

    def watch(self, session: Any) -> Callable[..., Any]:
        """For a plain tf.Session whose variables are initialised: a function to call in place of `session.run`."""
        return self._hooked_run(session) or cast("Callable[..., Any]", session.run)

    @_guarded
    def _hooked_run(self, session: Any) -> Any:
        with session.graph.as_default():
            self.begin()
        self.after_create_session(session, None)
        sessions = importlib.import_module("tensorflow.python.training.monitored_session")
        return sessions._HookedSession(session, [self]).run

    @_guarded
    def begin(self) -> None:
        graph = self._tf.get_default_graph()
        if self._graph is None or self._graph.graph is not graph:
            self._graph = None  # rather none than another graph's, should the next line fail
            self._graph = _Graph(self._tf, graph)

    @_guarded
    def after_create_session(self, session: Any, coord: Any) -> None:
        self.end(session)
        log, graph = _open_log(self._logdir), self._graph
        if log is None or graph is None:
            return
        self._ended_at: float | None = None
        self._read_at = _training_seconds()
        self._trace_at, self._runs, self._tracing = self._read_at + _WARM_UP_SECONDS, 0, False
        self._quiet_runs = 0
        self._last_options: tuple[Any, int] = (None, 0)
        step = self._global_step(graph, session)
        if step is not None and graph.increments:
            log.totals = log.totals._replace(step=step)  # a restored checkpoint can take it back
        self._monitor = _Monitor(graph, session, log, self._hang_seconds)
        try:
            if not self._graph_is_logged:
                self._graph_is_logged = True
                definition = graph.graph.as_graph_def(add_shapes=True).SerializeToString()
                self._monitor.large_events.append(_event(time.time(), log.totals.step, _field(4, definition)))
        finally:
            self._monitor.thread.start()

    @_guarded
    def _global_step(self, graph: _Graph, session: Any) -> int | None:
        return None if graph.global_step is None else int(session.run(graph.global_step))

    @_guarded
    def before_run(self, run_context: Any) -> Any:
        monitor = self._monitor
        if monitor is None:
            return None
        if monitor.run is not None:  # the last one raised
            monitor.run = self._ended_at = None
        if _phases:
            return None
        plan = monitor.graph.plan(run_context.original_args.fetches, run_context.original_args.feed_dict)
        now = _training_seconds()
        monitor.run = _Run(now, plan)
        self._tracing = bool(
            now >= self._trace_at and self._runs >= _WARM_UP_STEPS and self._trace_seconds and plan.steps
        )
        if not self._tracing:
            # Even one more fetch is too much for a fast step. While none waits, we time a tenth, in no fixed rhythm.
            return None if self._quiet_runs > _QUIET_RUNS and self._runs * 0.618034 % 1 > 0.1 else plan.request
        self._trace_at = now + self._trace_seconds
        options = self._tf.RunOptions(trace_level=self._tf.RunOptions.FULL_TRACE)
        return self._tf.train.SessionRunArgs(plan.request and plan.request.fetches, options=options)

    @_guarded
    def after_run(self, run_context: Any, run_values: Any) -> None:
        monitor, now = self._monitor, _training_seconds()
        if monitor is None or monitor.run is None:
            return
        (began_at, plan), monitor.run = monitor.run, None
        seconds = now - (began_at if self._ended_at is None else self._ended_at)
        self._ended_at, self._runs = now, self._runs + 1
        log, steps, waits = monitor.log, plan.steps, run_values.results
        if now - self._read_at >= 4 * _READ_SECONDS:
            # Other workers and loops in the graph also move it. Fetched with the step, it would race its increment.
            self._read_at = now
            steps = max(steps, (self._global_step(monitor.graph, run_context.session) or 0) - log.totals.step)
        if waits is None:
            log.count(steps, seconds)
        else:
            wait_seconds = float(max(waits) if isinstance(waits, list) else waits)
            log.count(steps, seconds, wait_seconds, seconds)
            self._quiet_runs = self._quiet_runs + 1 if wait_seconds < 0.002 and seconds < 0.05 else 0
        options = run_values.options
        if not self._tracing:
            self._last_options = (options, options.trace_level)
            return
        # TensorFlow merges our options into the caller's own, which would then trace every step.
        if options is self._last_options[0]:
            options.trace_level = self._last_options[1]
        step = log.totals.step
        trace = _field(1, f"step_{step}".encode()) + _field(2, run_values.run_metadata.SerializeToString())
        monitor.large_events.append(_event(time.time(), step, _field(8, trace)))

    @_guarded
    def end(self, session: Any) -> None:
        monitor, self._monitor = self._monitor, None
        if monitor is not None:
            monitor.run = None
            monitor.stop()
