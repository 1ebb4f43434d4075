"""`watch`: times the fetches from any loader."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any, Callable, Iterable, Iterator, TypeVar, cast

from .guard import checked_number, guarded, warn
from .log import open_log, phases, training_seconds
from .mixins import recast

Loader = TypeVar("Loader", bound=Iterable[Any])


def watch(iterable: Loader, logdir: str | os.PathLike[str], first_step: int = 0) -> Loader:
    """Wraps a loader, to log its step rate, the time spent waiting for it, and a heartbeat."""
    watched = _wrap(iterable, logdir, first_step)
    return iterable if watched is None else cast(Loader, watched)


@guarded
def _wrap(iterable: Any, logdir: Any, first_step: int) -> Any:
    log = open_log(logdir)
    if log is None:
        return None
    log.resume(int(checked_number("first_step", first_step, 0)))
    if not is_dataset(iterable):
        return (_WatchedIterator if hasattr(type(iterable), "__next__") else _Watched)(iterable, log.file.logdir)
    # TensorFlow and Keras accept only a real data set, so a copy of it gets our __iter__.
    dataset = iterable.with_options(sys.modules["tensorflow"].data.Options())
    return recast(dataset, _WatchedDataset, _tfwatchd_logdir=log.file.logdir)


def is_dataset(thing: object) -> bool:
    return any(base.__name__ == "DatasetV2" for base in type(thing).__mro__)


class _Pass:
    """One pass over a loader. A step runs from the start of one fetch to the start of the next."""

    def __init__(self, logdir: str) -> None:
        self._log = open_log(logdir)
        self._asked_at: float | None = None  # of the fetch under way
        self._got_at: float | None = None  # of the batch in use
        self._wait_seconds = 0.0

    def fetch(self, function: Callable[..., Any], *arguments: Any, is_batch: bool = True) -> Any:
        log = self._log
        asked_at = training_seconds()
        if log is None:
            return function(*arguments)
        if self._got_at is None:
            log.join(self)
        else:
            seconds = self._wait_seconds + asked_at - self._got_at
            log.count(1, seconds, self._wait_seconds, seconds)
            self._got_at = None
            self._wait_seconds = 0.0
        is_batch = is_batch and not phases
        self._asked_at = asked_at
        try:
            result = function(*arguments)
            now = training_seconds()
            self._wait_seconds += now - asked_at
            self._got_at = now if is_batch else None
            return result
        finally:
            self._asked_at = None
            if self._got_at is None:
                log.leave(self)

    def readings(self) -> dict[str, float]:
        asked_at = self._asked_at
        return {"input_wait_seconds": 0.0 if asked_at is None else training_seconds() - asked_at}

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
            return recast(iterator, _DatasetBatches, _tfwatchd_pass=this_pass, _tfwatchd_original=iterator)
        return iterator


class _DatasetBatches:
    _tfwatchd_pass: _Pass

    def __next__(self) -> Any:
        fetch = super().__next__  # type: ignore[misc]
        return self._tfwatchd_pass.fetch(fetch) if sys.modules["tensorflow"].executing_eagerly() else fetch()

    def get_next_as_optional(self) -> Any:
        warn("watch() sees only for loops and next()", "with model.fit, use KerasCallback")
        return super().get_next_as_optional()  # type: ignore[misc]
