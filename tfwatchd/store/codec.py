"""Frames and state as JSON. Fields go by name, so a later release can add one with a default, or drop one."""

import contextlib
import dataclasses
import json
import re
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import Enum
from functools import cache
from typing import Any, TypeVar

from tfwatchd.core.frame.missing import UNREAD, Missing
from tfwatchd.store.layout import LAYOUT

T = TypeVar("T")
Decoder = Callable[[Any], Any]
MAX_INTEGER = 2**63 - 1


class Unreadable(Exception):
    """What was stored is damaged, or of a kind that this release does not know."""


class TooNew(Unreadable):
    def __init__(self, what: str, version: int, known: int) -> None:
        super().__init__(f"{what} has format {version}, and this release reads up to {known}; upgrade tfwatchd")


@cache
def stored_fields(kind: type) -> tuple[tuple[str, str, Any], ...]:
    """Each one's stored name, its attribute, and the value that is left out. Any other default may change."""
    defaults = {
        each.name: UNREAD if each.default is UNREAD else dataclasses.MISSING for each in dataclasses.fields(kind)
    }
    names = [each.split("=") for each in LAYOUT[kind].split()] if kind in LAYOUT else [[each] for each in defaults]
    return tuple((each[0], each[-1], defaults[each[-1]]) for each in names)


def _plain(value: Any) -> Any:
    if type(value) is Missing:
        return {"missing": value.reason}
    if isinstance(value, frozenset):
        return sorted(value)
    return {
        name: each
        for name, own, default in stored_fields(value.__class__)
        if (each := getattr(value, own)) is not default
    }


_encode = json.JSONEncoder(default=_plain, separators=(",", ":"), check_circular=False).encode
_BARE = re.compile(r"(-?Infinity|NaN)")
_QUOTED = {"Infinity": '"+Inf"', "-Infinity": '"-Inf"', "NaN": '"NaN"'}


def encode(value: Any) -> str:
    """JSON has no number that is not finite, and Python's fast encoder no way to write one as text."""
    text = _encode(value)
    if "Infinity" not in text and "NaN" not in text:
        return text
    parts, quotes = _BARE.split(text), 0
    for at in range(1, len(parts), 2):
        quotes += parts[at - 1].replace("\\\\", "").replace('\\"', "").count('"')
        parts[at] = parts[at] if quotes % 2 else _QUOTED[parts[at]]
    return "".join(parts)


def pieces(value: Any, depth: int = 3) -> Iterator[bytes]:
    """The same JSON a little at a time: all at once, a state's takes many times its own size in memory."""
    parts = _plain(value) if dataclasses.is_dataclass(value) else value
    if not (depth and isinstance(parts, dict) and parts):
        yield encode(value).encode()
        return
    for position, (name, each) in enumerate(parts.items()):
        yield f"{',' if position else '{'}{encode(str(name))}:".encode()
        yield from pieces(each, depth - 1)
    yield b"}"


def decode(kind: type[T], text: str | bytes) -> T:
    return build(kind, parse(text))


def readable(kind: type[T], texts: Iterable[str | bytes]) -> Iterator[T]:
    """A damaged one costs only itself."""
    for text in texts:
        with contextlib.suppress(Unreadable):
            yield decode(kind, text)


def parse(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"it is not JSON: {str(error)[:100]}") from None


def build(kind: type[T], plain: Any) -> T:
    try:
        return typing.cast(T, _decoder(typing.cast(Any, kind))(plain))
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise Unreadable(f"it does not hold a {kind.__name__}: {str(error)[:100]}") from None


@cache
def _decoder(kind: Any) -> Decoder:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return _union(arguments)
    if origin is Mapping:
        name, item = arguments[0], _decoder(arguments[1])
        return lambda value: {name(key): item(each) for key, each in value.items()}
    if origin is tuple and arguments[-1] is not ...:
        return lambda value: tuple(_decoder(part)(each) for part, each in zip(arguments, value, strict=True))
    if origin in (tuple, frozenset):
        return lambda value: origin(map(_decoder(arguments[0]), value))
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints, own = typing.get_type_hints(kind), {name: own for name, own, _ in stored_fields(kind)}
        return lambda value: kind(
            **{own[key]: _decoder(hints[own[key]])(each) for key, each in value.items() if key in own}
        )
    if issubclass(kind, Enum):
        return typing.cast(Decoder, kind)
    if issubclass(kind, tuple):  # a named tuple goes by position, so its new fields come last
        parts = typing.get_type_hints(kind).values()
        return lambda value: kind(*(_decoder(part)(each) for part, each in zip(parts, value, strict=False)))
    return _number if kind in (int, float) else lambda value: _checked(value, (kind,))


def _number(value: Any) -> Any:
    """What is stored can hold a step of hundreds of digits, which no float and so no metric can."""
    if type(value) is int:
        return min(value, MAX_INTEGER)
    return float(value) if value in ("+Inf", "-Inf", "NaN") else _checked(value, (int, float))


def _checked(value: Any, kinds: tuple[type, ...]) -> Any:
    if not isinstance(value, kinds):
        raise TypeError(f"expected {kinds[-1].__name__}, not {type(value).__name__}")
    return value


def _union(kinds: tuple[Any, ...]) -> Decoder:
    (present,) = (kind for kind in kinds if kind not in (Missing, type(None)))

    def decode_one(value: Any) -> Any:
        if Missing in kinds and type(value) is dict and "missing" in value:
            return Missing(_checked(value["missing"], (str,)))
        return None if value is None and type(None) in kinds else _decoder(present)(value)

    return decode_one
