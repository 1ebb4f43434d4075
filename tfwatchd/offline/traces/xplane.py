"""The profiler's .xplane.pb: planes of lines of events. It is walked in place, since parsed it is many times larger."""

from collections.abc import Callable, Iterator
from typing import Any

from tfwatchd.formats.tfevents.schema import build, fields, text, varint
from tfwatchd.offline.traces import profiler
from tfwatchd.offline.traces.timeline import MAX_NAME_LENGTH, MAX_NAMES, Lane, Timeline, check_limit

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
_Range = tuple[int, int]


def _name(data: Any, whole: _Range) -> str:
    start, end = next(fields(data, whole, _NAME), (0, 0))
    return text(data[start:end][:MAX_NAME_LENGTH])


def _entries(data: Any, plane: _Range, number: int) -> Iterator[Any]:
    for count, (start, end) in enumerate(fields(data, plane, number)):
        check_limit(count, 4 * MAX_NAMES, "names")
        yield _Entry.FromString(data[start:end])


def _add_plane(timeline: Timeline, data: Any, plane: _Range, name: str, advance: Callable[[int], None]) -> None:
    names = {entry.key: text(entry.value.name) for entry in _entries(data, plane, _STAT_NAMES)}

    def value_of(stat: Any) -> Any:
        return text(stat.text) or (names.get(stat.reference) if stat.reference else stat.signed or stat.unsigned)

    def stats(listed: Any) -> dict[str, Any]:
        return {
            names[stat.metadata_id]: value_of(stat) for stat in listed if names.get(stat.metadata_id) in profiler.STATS
        }

    described = {
        entry.key: (text(entry.value.name), stats(entry.value.stats)) for entry in _entries(data, plane, _EVENT_NAMES)
    }
    profiler.settle(timeline, Lane(), name, "")  # an unused device has no line
    for line in fields(data, plane, _LINES):
        lane = timeline.lane(*line)
        if profiler.settle(timeline, lane, name, _name(data, line)):
            base = next((varint(data, at)[0] for at, _ in fields(data, line, _TIMESTAMP_NS)), 0) / 1e3
            for start, end in fields(data, line, _EVENTS):
                event = _Event.FromString(data[start:end])
                title, shared = described.get(event.metadata_id, ("", {}))
                began = base + event.offset_ps / 1e6
                profiler.add(timeline, lane, title, shared | stats(event.stats), began, event.duration_ps / 1e6)
        advance(line[1] - line[0])


def read(data: Any, advance: Callable[[int], None]) -> Timeline:
    """Raises DecodeError."""
    timeline = Timeline("xplane")
    for plane in fields(data, (0, len(data)), _PLANES):
        name = _name(data, plane)
        if name == "/host:CPU" or name.startswith("/device:"):
            _add_plane(timeline, data, plane, name, advance)
    return timeline
