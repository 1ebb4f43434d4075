"""`KerasCallback`: times the steps and the fetches of model.fit."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
import threading
import time
from typing import Any, Callable, NamedTuple, cast

from .events import serials
from .guard import guarded
from .loaders import Loader, is_dataset
from .log import READ_SECONDS, Log, enter_phase, leave_phase, open_log, phases, training_seconds
from .mixins import new_mixed, recast


class _Fetches(NamedTuple):
    asked_wall_time: float = 0.0
    got_wall_time: float = 0.0
    blocked_seconds: float = 0.0


class _Timer:
    """Times the fetches of a Keras that makes them in Python, before its compiled step. No prefetch can mislead it."""

    def __init__(self, function: Any) -> None:
        self.function = function
        self._fetches = _Fetches()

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
        asked = time.time()
        _, got, blocked_seconds = self._fetches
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
                tf.raw_ops.VarHandleOp(dtype=tf.float64, shape=[], shared_name=f"tfwatchd_{next(serials)}")
                for _ in _Fetches._fields
            ]

    def reset(self) -> None:
        for handle in self._handles:
            self._tf.raw_ops.AssignVariableOp(resource=handle, value=self._tf.constant(0, self._tf.float64))

    def read(self) -> _Fetches:
        tf = self._tf
        values = [tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float64) for handle in self._handles]
        return _Fetches(*map(float, values))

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
        return new_mixed(cls, keras.callbacks.Callback)

    def __init__(self, logdir: str | os.PathLike[str]) -> None:
        super().__init__()
        self._logdir = logdir
        self._log: Log | None = None
        self._watching = False
        self._stamps: _Stamps | None = None  # kept, since a pipeline with new ones must be traced anew
        self._timer: _Timer | _Stamps | None = None
        self._evaluation: tuple[str, float] | None = None
        self._began_at: float | None = None  # of the step under way
        self._fit_thread: int | None = None
        self._batch = self._read_batch = 0
        self._tails_seconds: list[float] = []

    def watch(self, dataset: Loader) -> Loader:
        """The same tf.data.Dataset, for a fit with this callback. Make it the pipeline's last stage."""
        self._watching = True
        watched = self._wrap(dataset) if is_dataset(dataset) else None
        return dataset if watched is None else cast(Loader, watched)

    @guarded
    def _wrap(self, dataset: Any) -> Any:
        around = functools.lru_cache(maxsize=1)(lambda stamps: stamps.around(dataset))

        @guarded
        def stamped() -> Any:
            return around(self._timer) if isinstance(self._timer, _Stamps) else None

        copy = dataset.with_options(sys.modules["tensorflow"].data.Options())
        return recast(copy, _FitDataset, _tfwatchd_stamped=stamped)

    def _iterations(self) -> int:
        iterations: Any = getattr(getattr(self.model, "optimizer", None), "iterations", 0)
        return int(iterations.numpy() if hasattr(iterations, "numpy") else iterations)

    def _steps_per_execution(self) -> int:
        return int(getattr(self.model, "steps_per_execution", None) or 1)

    @guarded
    def on_train_begin(self, logs: Any = None) -> None:
        self._rest()
        self._log = open_log(self._logdir)
        self._timer = None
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

    @guarded
    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self._log is not None:
            self._began_at = None
            self._log.join(self)

    @guarded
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
                self._timer.function = self.model.train_function
                self.model.train_function = self._timer.train
            self._fetches = self._timer.read() if self._timer else _Fetches()
            self._began_at = self._read_at = training_seconds()
            self._read_batch = batch
        self._batch = batch
        self._in_phase = bool(phases)

    def _end_step(self, log: Log, steps: int, last: bool = False) -> None:
        now = training_seconds()
        began_at = cast(float, self._began_at)
        self._began_at = now
        wait_seconds = None
        seconds = now - self._read_at
        if self._timer and (isinstance(self._timer, _Timer) or last or seconds >= READ_SECONDS):
            wait_seconds = self._wait_seconds(self._timer.read(), self._batch + steps - self._read_batch, seconds)
            self._read_at = now
            self._read_batch = self._batch + steps
        if not self._in_phase:
            log.count(steps, now - began_at, wait_seconds or 0.0, 0.0 if wait_seconds is None else seconds)

    def _wait_seconds(self, after: _Fetches, steps: int, seconds: float) -> float | None:
        before = self._fetches
        self._fetches = after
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

    @guarded
    def on_test_begin(self, logs: Any = None) -> None:
        if self._log is not None and id(self) in self._log.probes:
            self._end_steps()
            self._evaluation = self._evaluation or enter_phase("evaluation", None)

    def on_test_end(self, logs: Any = None) -> None:
        entry = self._evaluation
        self._evaluation = None
        leave_phase(entry)

    @guarded
    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        try:
            self._end_steps()
        finally:
            self._rest()

    @guarded
    def readings(self) -> dict[str, float]:
        # Keras tells no callback when fit raises, and a notebook lives on after it.
        if self._fit_thread is not None and not _is_in_fit(self._fit_thread):
            self._rest()
        began_at = self._began_at
        asked, got, _ = self._timer.read() if self._timer else _Fetches()
        if began_at is not None and asked > got:
            return {"input_wait_seconds": max(0.0, min(time.time() - asked, training_seconds() - began_at))}
        return {"input_wait_seconds": 0.0} if asked else {}
