"""Mixes our classes into a framework's, since frameworks accept only their own types."""

from __future__ import annotations

import functools
from typing import Any


@functools.lru_cache(maxsize=None)
def _subclass(*bases: Any) -> Any:
    return type(bases[0].__name__, bases, {})


def new_mixed(ours: Any, theirs: Any) -> Any:
    """An instance of our class and a framework's, which cannot be named at import."""
    return object.__new__(ours if issubclass(ours, theirs) else _subclass(ours, theirs))


def recast(thing: Any, ours: Any, **attributes: Any) -> Any:
    copy = new_mixed(ours, type(thing))
    vars(copy).update(vars(thing), **attributes)
    return copy
