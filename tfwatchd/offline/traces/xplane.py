"""The profiler's .xplane.pb: planes of lines of events. It is walked in place, since parsed it is many times larger."""

import mmap
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from tfwatchd.formats.tfevents.schema import build, fields, text, varint
from tfwatchd.offline.traces import profiler
from tfwatchd.offline.traces.timeline import MAX_NAME_LENGTH, MAX_NAMES, Timeline, Unreadable

_STAT = {1: "metadata_id int64", 3: "unsigned uint64", 4: "signed int64", 5: "text bytes", 7: "reference uint64"}
_Event = build(
    Event={1: "metadata_id int64", 2: "offset_ps int64", 3: "duration_ps int64", 4: "stats *Stat"}, Stat=_STAT
)
_Entry = build(Entry={1: "key int64", 2: "value Metadata"}, Metadata={2: "name bytes", 5: "stats *Stat"}, Stat=_STAT)
# The fields' numbers: in the file, in a plane, and in a line, which has a name too.
_PLANES = 1
_NAME = 2
_LINES = 3
_EVENT_NAMES = 4
_STAT_NAMES = 5
_TIMESTAMP_NS = 3
_EVENTS = 4
_RELEASED_BYTES = 8 << 20


class _Reader:
    def __init__(self, data: Any, advance: Callable[[int], None]) -> None:
        self.timeline = Timeline("xplane")
        self._data = data
        self._advance = advance
        self._unreleased = 0

    def walk(self, span: tuple[int, int], *numbers: int, counts: bool = False) -> Iterator[tuple[int, int, int]]:
        for number, start, end in fields(self._data, *span):
            if number in numbers:
                yield number, start, end
            self._unreleased += min(end - start, 1 << 16)
            if self._unreleased > _RELEASED_BYTES:
                self._advance(self._unreleased * counts)
                self._unreleased = 0
                if isinstance(self._data, mmap.mmap):
                    self._data.madvise(mmap.MADV_DONTNEED)  # or the whole file would count as our memory

    def name(self, span: tuple[int, int]) -> str:
        _, start, end = next(self.walk(span, _NAME), (0, 0, 0))
        return text(self._data[start : min(end, start + MAX_NAME_LENGTH)])

    def plane(self, span: tuple[int, int]) -> None:
        plane = self.name(span)
        if plane != "/host:CPU" and not plane.startswith("/device:"):
            return
        events: dict[int, tuple[int, int]] = {}
        names: dict[int, str] = {}
        for number, start, end in self.walk(span, _EVENT_NAMES, _STAT_NAMES):
            if len(events) + len(names) > 4 * MAX_NAMES:
                raise Unreadable("is too large, with millions of distinct names; trace fewer steps")
            entry = _Entry.FromString(self._data[start:end])
            if number == _EVENT_NAMES:
                events[entry.key] = start, end
            else:
                names[entry.key] = text(entry.value.name[:MAX_NAME_LENGTH])
        wanted = {key: name for key, name in names.items() if name in profiler.STATS}

        def value_of(stat: Any) -> Any:
            return text(stat.text) or (names.get(stat.reference) if stat.reference else stat.signed or stat.unsigned)

        def stats(listed: Any) -> dict[str, Any]:
            return {wanted[stat.metadata_id]: value_of(stat) for stat in listed if stat.metadata_id in wanted}

        @lru_cache(1 << 16)
        def described(key: int) -> tuple[str, dict[str, Any]]:
            metadata = _Entry.FromString(self._data[slice(*events.get(key, (0, 0)))]).value
            return text(metadata.name), stats(metadata.stats)

        profiler.settle(self.timeline, self.timeline.lane(span, ""), plane, "")
        for _, start, end in self.walk(span, _LINES):
            lane = self.timeline.lane(span, start)
            if not profiler.settle(self.timeline, lane, plane, self.name((start, end))):
                self._advance(end - start)
                continue
            base = next((varint(self._data, at)[0] for _, at, _ in self.walk((start, end), _TIMESTAMP_NS)), 0) / 1e3
            for _, at, to in self.walk((start, end), _EVENTS, counts=True):
                event = _Event.FromString(self._data[at:to])
                name, shared = described(event.metadata_id)
                found = shared | stats(event.stats) if event.stats else shared
                profiler.add(self.timeline, lane, name, found, base + event.offset_ps / 1e6, event.duration_ps / 1e6)


def read(data: Any, advance: Callable[[int], None]) -> Timeline:
    """Raises DecodeError."""
    reader = _Reader(data, advance)
    for _, start, end in reader.walk((0, len(data)), _PLANES):
        reader.plane((start, end))
    return reader.timeline
