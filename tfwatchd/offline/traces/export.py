"""Writes a timeline as a Chrome trace, which Perfetto opens."""

import heapq
import json
from typing import IO

from tfwatchd.core.text import clean
from tfwatchd.offline.traces.timeline import Kind, Timeline


def write(timeline: Timeline, file: IO[str]) -> None:
    """Spans on one thread must nest, so those that only overlap are dealt out to several."""
    origin = min(min(lane.starts) for lane in timeline.lanes.values() if lane.starts)
    names = [json.dumps({"name": clean(op.name), "cat": clean(op.type or "scope")})[:-1] for op in timeline.ops]
    processes: dict[str, int] = {}
    threads: dict[tuple[object, int], int] = {}
    file.write('{"displayTimeUnit": "ms", "traceEvents": [\n')

    def name(what: str, pid: int, tid: int, text: str) -> None:
        file.write(json.dumps({"ph": "M", "name": what, "pid": pid, "tid": tid, "args": {"name": clean(text)}}) + ",\n")

    def place(device: str, lane: tuple[object, int], thread: str) -> str:
        if device not in processes:
            name("process_name", processes.setdefault(device, len(processes) + 1), 0, device)
        if lane not in threads:
            name("thread_name", processes[device], threads.setdefault(lane, 1_000_000 + len(threads)), thread)
        return f'"ph": "X", "pid": {processes[device]}, "tid": {threads[lane]}'

    for lane in timeline.lanes.values():
        rows: list[tuple[float, int]] = []  # when each is free again
        for at in lane.order():
            start = lane.starts[at] - origin
            length = lane.lengths[at]
            row = 0
            if not lane.nests:
                row = heapq.heappop(rows)[1] if rows and rows[0][0] <= start else len(rows)
                heapq.heappush(rows, (start + length, row))
            if timeline.ops[lane.ops[at]].kind is not Kind.ALLOCATION:
                sized = f', "args": {{"bytes": {lane.sizes[at]:.0f}}}' if lane.sizes[at] else ""
                where = place(lane.device, (lane, row), lane.name)
                file.write(f'{names[lane.ops[at]]}, {where}, "ts": {start:.3f}, "dur": {length:.3f}{sized}}},\n')
    for began, end, number in sorted(timeline.steps):
        where = place("Steps", ("", 0), "steps")
        start = max(began, origin)
        file.write(f'{{"name": "step {number}", {where}, "ts": {start - origin:.3f}, "dur": {end - start:.3f}}},\n')
    file.write('{"ph": "M", "name": "process_sort_index", "pid": 1, "args": {"sort_index": 0}}\n]}\n')
