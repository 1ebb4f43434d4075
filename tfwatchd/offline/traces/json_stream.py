"""Takes a Chrome trace's events from its JSON one at a time, since all of them at once would not fit in memory."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from tfwatchd.offline.traces.timeline import Unreadable

CHUNK_CHARACTERS = 1 << 20
MAX_VALUE_CHARACTERS = 32 << 20
_LONGEST_NUMBER = 64
_NEXT = re.compile(r"[\s,]*")
# PyTorch does not escape the control characters in a name.
_decode = json.JSONDecoder(strict=False).raw_decode
_DAMAGED = "is cut off or damaged: its JSON"


class _Text:
    def __init__(self, read: Callable[[int], str]) -> None:
        self._read = read
        self._text = ""
        self._at = 0
        self._before = 0

    def _more(self) -> bool:
        kept = self._text[self._at :]
        if len(kept) > MAX_VALUE_CHARACTERS:
            raise Unreadable(f"{_DAMAGED} has no whole value within 32 MiB of character {self._before + self._at:,}")
        more = self._read(max(CHUNK_CHARACTERS, len(kept)))
        self._text = kept + more
        self._before += self._at
        self._at = 0
        return bool(more)

    def peek(self) -> str:
        """Past spaces and commas. Empty at the end."""
        while True:
            self._at = _NEXT.match(self._text, self._at).end()  # type: ignore[union-attr]
            # A number that a chunk cuts in two would parse all the same.
            if self._at + _LONGEST_NUMBER < len(self._text) or not self._more():
                return self._text[self._at : self._at + 1]

    def take(self, sign: str) -> bool:
        found = self.peek() == sign
        self._at += found
        return found

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, self._at = _decode(self._text, self._at)
                return value
            except (ValueError, RecursionError):
                if not self._more():
                    raise Unreadable(f"{_DAMAGED} breaks off after character {self._before:,}") from None


def events(read: Callable[[int], str]) -> Iterator[Any]:
    text = _Text(read)
    if text.take("["):  # a bare list need not be closed
        while text.peek() not in ("]", ""):
            yield text.value()
        return
    found = False
    text.take("{")
    while not text.take("}"):
        key = text.value()
        if text.take(":") and key == "traceEvents" and text.take("["):
            found = True
            while not text.take("]"):
                yield text.value()
        else:
            text.value()
    if not found:
        raise Unreadable("is JSON, but not a trace: it has no traceEvents")
