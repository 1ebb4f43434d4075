"""Writes a timeline as a Chrome trace, which Perfetto opens."""

import heapq
import itertools
import json
from collections.abc import Iterator
from typing import IO, Any

from tfwatchd.core.text import clean
from tfwatchd.offline.traces.timeline import Kind, Timeline


def write(timeline: Timeline, file: IO[str]) -> None:
    file.write('{"displayTimeUnit": "ms", "traceEvents": [\n')
    file.writelines(f"{json.dumps(event)},\n" for event in _events(timeline))
    file.write('{"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "Steps"}}\n]}\n')


def _events(timeline: Timeline) -> Iterator[dict[str, Any]]:
    """Spans on one thread must nest, so those that only overlap are dealt out to several."""
    lanes = [lane for lane in timeline.lanes.values() if lane.ops]
    origin = min(min(lane.starts) for lane in lanes)

    def span(name: str, pid: int, tid: int, start: float, length: float) -> dict[str, Any]:
        return {
            "ph": "X",
            "name": name,
            "pid": pid,
            "tid": tid,
            "ts": round(start - origin, 3),
            "dur": round(length, 3),
        }

    for began, end, number in timeline.steps:
        start = max(began, origin)
        yield span(f"step {number}", 1, 1, start, end - start)
    processes: dict[str, int] = {}
    threads = itertools.count(1_000_000)
    for lane in lanes:
        pid = processes.setdefault(lane.device, len(processes) + 2)
        yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": clean(lane.device)}}
        free_at: list[tuple[float, int]] = []  # each thread
        for at, op, start, length, _ in lane.spans():
            if free_at and (lane.nests or free_at[0][0] <= start):
                _, tid = heapq.heappop(free_at)
            else:
                tid = next(threads)
                yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": clean(lane.name)}}
            heapq.heappush(free_at, (start + length, tid))
            if op.kind is not Kind.ALLOCATION:
                sized = {"args": {"bytes": round(lane.sizes[at])}} if lane.sizes[at] else {}
                yield span(clean(op.name), pid, tid, start, length) | {"cat": clean(op.type or "scope"), **sized}
