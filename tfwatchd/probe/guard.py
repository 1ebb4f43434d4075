"""Keeps a probe's failures and bad arguments away from training."""

from __future__ import annotations

import contextlib
import functools
import logging
from typing import Any, Callable, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])

logger = logging.getLogger("tfwatchd.probe")
_warned: set[str] = set()


def warn(subject: str, detail: object) -> None:
    if subject not in _warned:
        _warned.add(subject)
        logger.warning("tfwatchd: %s: %s; training goes on", subject, detail)


def guarded(function: _Function) -> _Function:
    """Turns a failure into one warning and None."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except Exception as error:
            warn(f"the probe failed in {function.__qualname__}", repr(error))
            return None

    return cast(_Function, call)


def checked_number(name: str, value: Any, default: float) -> float:
    with contextlib.suppress(Exception):
        if 0 <= float(value) < 2**63:
            return float(value)
    warn(f"{name} is ignored", f"{value!r} is not a finite number of 0 or more")
    return default
