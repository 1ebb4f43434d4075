"""The evaluations that a log itself has timed, as Hugging Face's eval/runtime does. Their time is not lost."""

import heapq
import math
import re
from collections.abc import Mapping

from tfwatchd.core.frame import Point
from tfwatchd.formats.format import Column

MAX_PENDING = 100_000
_TIMING = re.compile(r"(?i)(^|[\W_])(eval|evaluation|val|valid|validation|test)[\W_](.*[\W_])?(runtime|duration)$")


class Evaluations:
    def __init__(self, by_step: bool = False) -> None:
        self.seconds = 0.0
        self._by_step = by_step
        self._pending: list[tuple[float, float]] = []

    def note(self, name: str, column: Column) -> None:
        if not _TIMING.search(name[-256:]):
            return
        for wall_time, step, seconds in zip(*column, strict=True):
            if 0 < seconds < 1e9:
                self.seconds += seconds
                # It follows the step that it is logged with.
                at = step + 0.5 if self._by_step else wall_time
                if math.isfinite(at) and len(self._pending) < MAX_PENDING:
                    heapq.heappush(self._pending, (at, seconds))

    def note_rows(self, scalars: Mapping[str, Column]) -> None:
        """LLaMA-Factory times no evaluation, but gives it a row of its own after that of its step."""
        if "eval_runtime" in scalars or not {"loss", "eval_loss"} <= scalars.keys():
            return
        begun = dict(zip(scalars["loss"].steps, scalars["loss"].wall_times, strict=True))
        ends, steps, _ = scalars["eval_loss"]
        seconds = [end - begun.get(step, end) for end, step in zip(ends, steps, strict=True)]
        self.note("eval_runtime", Column(ends, steps, seconds))

    def take(self, last: Point, point: Point) -> float:
        """The seconds of those that ended between two points."""
        start, end = (last.step, point.step) if self._by_step else (last.wall_time, point.wall_time)
        total = 0.0
        while self._pending and self._pending[0][0] <= end:
            at, seconds = heapq.heappop(self._pending)
            if at > start:
                total += seconds
        return total
