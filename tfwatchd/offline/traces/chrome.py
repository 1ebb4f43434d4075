"""Chrome traces: TensorFlow's timeline.json, its profiler's trace.json, PyTorch's, and any other's plain spans."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from tfwatchd.formats.tfevents.steps import place_of
from tfwatchd.offline.traces import executor, profiler, pytorch
from tfwatchd.offline.traces.timeline import MAX_LANES, MAX_NAME_LENGTH, Op, Timeline

_MAX_OPEN_SPANS = 1000


class _Reader:
    def __init__(self) -> None:
        self.timeline = Timeline("")
        self._pytorch = pytorch.Reader(self.timeline)
        self._names: dict[tuple[object, object], str] = {}  # of a thread, or with None of its process
        self._begun: dict[tuple[object, object], list[dict[str, Any]]] = defaultdict(list)
        self._plain = Timeline("chrome")  # in case it is no framework's

    def add(self, event: dict[str, Any]) -> None:
        phase = event.get("ph")
        place = (event.get("pid"), event.get("tid"))
        name = event.get("name", "")
        if phase == "X" or name == "[memory]":
            self._span(event, place, name, float(event["ts"]), float(event.get("dur", 0)))
        elif phase == "M" and name in ("process_name", "thread_name") and len(self._names) < 2 * MAX_LANES:
            given = event["args"]["name"][:MAX_NAME_LENGTH].strip()
            self._names[place if name == "thread_name" else (place[0], None)] = given
            if given.startswith(("/host:CPU", "/device:")) and not given.endswith((" Compute", " Tensors")):
                self.timeline.format = self.timeline.format or "profiler"
        elif phase == "B" and len(self._begun) < MAX_LANES and len(self._begun[place]) < _MAX_OPEN_SPANS:
            self._begun[place].append(event)
        elif phase == "E" and self._begun.get(place):
            begun = self._begun[place].pop()
            self.add(begun | {"ph": "X", "dur": float(event["ts"]) - float(begun["ts"])})

    def _span(
        self, event: dict[str, Any], place: tuple[object, object], name: str, start: float, length: float
    ) -> None:
        timeline = self.timeline
        category = event.get("cat")
        arguments = event.get("args") or {}
        if category == "Op" and "op" in arguments:
            timeline.format = "timeline"
            op = executor.op_of(arguments.get("name", name), arguments["op"])
            timeline.add(timeline.lane(place[0], None), op, start, length)
        elif pytorch.is_its_event(category, name):
            timeline.format = "pytorch"
            self._pytorch.add(timeline.lane(*place), str(category), name, arguments, start, length)
        elif timeline.format == "profiler":
            lane = timeline.lane(*place)
            if lane.starts or self._settle_thread(place):
                profiler.add(timeline, lane, arguments.get("long_name", name), arguments, start, length)
        elif not timeline.format and category != "Trace":  # with which PyTorch marks even an empty one
            op = Op(name.strip(), str(category or name))
            self._plain.add(self._plain.lane(*place), op, start, length)

    def _settle_thread(self, place: tuple[object, object]) -> bool:
        plane = self._names.get((place[0], None), "")
        thread = self._names.get(place, "")
        return profiler.settle(self.timeline, self.timeline.lane(*place), plane, thread)

    def finish(self) -> Timeline:
        timeline = self.timeline
        if timeline.format == "pytorch":
            self._pytorch.finish()
        elif timeline.format == "timeline":
            for key, lane in list(timeline.lanes.items()):
                if place := place_of(self._names.get(key, "cpu:0").removesuffix(" Compute")):
                    executor.settle(timeline, lane, place)
                else:
                    del timeline.lanes[key]
            executor.find_steps(timeline)
        elif timeline.format == "profiler":
            for process, _ in self._names:
                self._settle_thread((process, None))
        return timeline if timeline.format else self._plain


def read(events: Iterable[Any]) -> Timeline:
    reader = _Reader()
    skipped = 0
    for event in events:
        try:
            reader.add(event)
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
            skipped += 1  # as viewers do
    timeline = reader.finish()
    timeline.skipped_events += skipped
    return timeline
