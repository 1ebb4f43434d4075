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
from tfwatchd.store.layout import CACHES, STORED_NAMES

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
    return tuple(
        (stored_name(kind, field.name), field.name, UNREAD if field.default is UNREAD else dataclasses.MISSING)
        for field in dataclasses.fields(kind)
        if (kind, field.name) not in CACHES
    )


def stored_name(kind: type, attribute: str) -> str:
    return STORED_NAMES.get((kind, attribute), attribute)


def _plain(value: Any) -> Any:
    if type(value) is Missing:
        return {"missing": value.reason}
    if isinstance(value, frozenset):
        return sorted(value)
    return {
        name: part
        for name, attribute, default in stored_fields(value.__class__)
        if (part := getattr(value, attribute)) is not default
    }


_encode = json.JSONEncoder(default=_plain, separators=(",", ":"), check_circular=False).encode
_BARE = re.compile(r"(-?Infinity|NaN)")
_QUOTED = {"Infinity": '"+Inf"', "-Infinity": '"-Inf"', "NaN": '"NaN"'}


def encode(value: Any) -> str:
    """JSON has no number that is not finite, and Python's fast encoder no way to write one as text."""
    text = _encode(value)
    if "Infinity" not in text and "NaN" not in text:
        return text
    parts = _BARE.split(text)
    quotes = 0
    for at in range(1, len(parts), 2):
        quotes += parts[at - 1].replace("\\\\", "").replace('\\"', "").count('"')
        parts[at] = parts[at] if quotes % 2 else _QUOTED[parts[at]]
    return "".join(parts)


def pieces(value: Any, depth: int = 3) -> Iterator[bytes]:
    """The same JSON a little at a time: all at once, a state's takes many times its own size in memory."""
    parts = _plain(value) if dataclasses.is_dataclass(value) else value
    if not (depth and isinstance(parts, dict)):
        yield encode(value).encode()
        return
    yield b"{"
    separator = ""
    for name, part in parts.items():
        yield f"{separator}{encode(str(name))}:".encode()
        yield from pieces(part, depth - 1)
        separator = ","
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
    origin = typing.get_origin(kind)
    arguments = typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return _union(arguments)
    if origin is Mapping:
        decode_key = arguments[0]
        decode_item = _decoder(arguments[1])
        return lambda value: {decode_key(key): decode_item(item) for key, item in value.items()}
    if origin is tuple and arguments[-1] is not ...:
        return lambda value: tuple(_decoder(hint)(item) for hint, item in zip(arguments, value, strict=True))
    if origin in (tuple, frozenset):
        return lambda value: origin(map(_decoder(arguments[0]), value))
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return _dataclass(kind)
    if issubclass(kind, Enum):
        return typing.cast(Decoder, kind)
    if issubclass(kind, tuple):  # a named tuple goes by position, so its new fields come last
        item_hints = typing.get_type_hints(kind).values()
        return lambda value: kind(*(_decoder(hint)(item) for hint, item in zip(item_hints, value, strict=False)))
    return _number if kind in (int, float) else lambda value: _checked(value, (kind,))


def _dataclass(kind: type) -> Decoder:
    hints = typing.get_type_hints(kind)
    attributes = {name: attribute for name, attribute, _ in stored_fields(kind)}

    def decode_one(value: Any) -> Any:
        arguments = {}
        for name, part in value.items():
            if attribute := attributes.get(name):
                arguments[attribute] = _decoder(hints[attribute])(part)
        return kind(**arguments)

    return decode_one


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
