"""Takes a Chrome trace's events from its JSON one at a time, since all of them at once would not fit in memory."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from tfwatchd.offline.traces.timeline import Unreadable

CHUNK_CHARACTERS = 1 << 20
MAX_VALUE_CHARACTERS = 32 << 20
_NEXT = re.compile(r"[\s,]*")
# PyTorch does not escape the control characters in a name.
_decode = json.JSONDecoder(strict=False).raw_decode
_DAMAGED = "is cut off or damaged: its JSON"


class _Text:
    def __init__(self, file: IO[str]) -> None:
        self._file = file
        self._text = ""
        self._at = 0
        self._before = 0

    def _more(self) -> bool:
        kept = self._text[self._at :]
        if len(kept) > MAX_VALUE_CHARACTERS:
            raise Unreadable(f"{_DAMAGED} has no whole value within 32 MiB of character {self._before + self._at:,}")
        more = self._file.read(max(CHUNK_CHARACTERS, len(kept)))
        self._text = kept + more
        self._before = self._before + self._at
        self._at = 0
        return bool(more)

    def peek(self) -> str:
        """Past spaces and commas. Empty at the end."""
        while True:
            self._at = _NEXT.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._more():
                return self._text[self._at : self._at + 1]

    def take(self, sign: str) -> bool:
        found = self.peek() == sign
        self._at += found
        return found

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except (ValueError, RecursionError):
                if not self._more():
                    raise Unreadable(f"{_DAMAGED} breaks off after character {self._before:,}") from None
                continue
            # A number may go on in the next chunk.
            if end + 32 < len(self._text) or not isinstance(value, int | float):
                self._at = end
                return value
            length = end - self._at
            if not self._more():
                self._at = length
                return value


def events(file: IO[str]) -> Iterator[Any]:
    text = _Text(file)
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
