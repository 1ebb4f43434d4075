"""Surveys each of a console's counters apart: a bar that prepares the data is no earlier part of the training."""

import math
from collections import defaultdict

from tfwatchd.formats.format import Batch, Column
from tfwatchd.formats.tags import BAR, LINE, WORK
from tfwatchd.offline.runs.scan import Scan
from tfwatchd.offline.runs.survey import Survey

MAX_COUNTERS = 32
# A text that may be no log at all must show progress this early.
PATIENCE_BYTES = 2 << 20


def surveys(scan: Scan, is_guess: bool) -> list[Survey]:
    """The likeliest to be the training comes first. Raises OSError."""
    counters = _Counters(scan)
    for batch in scan:
        counters.take(batch)
        if is_guess and scan.done_bytes >= PATIENCE_BYTES and not counters.by_axis:
            return []
    found = list(counters.by_axis.values()) or [counters.owner]
    for survey in found:
        survey.close(scan)
    return sorted(found, key=_standing)[::-1]


def _standing(survey: Survey) -> tuple[int, bool, float, int]:
    """With no loss to go by, a bar that was cut short is the training, and else the one that took longest."""
    file = survey.files[0]
    return survey.loss.count if survey.loss else 0, bool(file.lead and file.lead.last), survey.seconds, file.events


def _marks(column: Column) -> list[tuple[int, float | None]]:
    return [(step, None if math.isnan(at) else at) for at, step in zip(column.wall_times, column.steps, strict=True)]


class _Counters:
    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self.by_axis: dict[tuple[str, int], Survey] = {}
        self.owner = self._new()  # of the last value; the first counter also gets what came before it
        self._latest: dict[str, tuple[tuple[int, float | None], Survey]] = {}

    def take(self, batch: Batch) -> None:
        parts: dict[Survey, Batch] = defaultdict(lambda: Batch(dated=False, by_epoch=batch.by_epoch))
        owners = dict(self._latest.values())
        for tag in (BAR, LINE):
            if column := batch.scalars.pop(tag, None):
                survey = self._survey(tag, batch.axes.get(tag, 0))
                marks = _marks(column)
                parts[survey].scalars[tag] = column
                parts[survey].events = len(marks)
                owners |= dict.fromkeys(marks, survey)
                self._latest[tag] = marks[-1], survey
        batch.scalars.pop(WORK, None)
        # A value has the step and the time of the counter that it was printed with.
        for tag, column in batch.scalars.items():
            for mark, point in zip(_marks(column), zip(*column, strict=True), strict=True):
                self.owner = owners.get(mark, self.owner)
                parts[self.owner].add(tag, *point)
        for survey, part in parts.items():
            survey.take(part)

    def _new(self) -> Survey:
        survey = Survey()
        survey.open(self._scan)
        return survey

    def _survey(self, tag: str, axis: int) -> Survey:
        if (tag, axis) not in self.by_axis:
            if len(self.by_axis) >= MAX_COUNTERS:
                del self.by_axis[min(self.by_axis, key=lambda key: _standing(self.by_axis[key]))]
            self.owner = self.by_axis[tag, axis] = self._new() if self.by_axis else self.owner
            self.owner.count_by(tag)
        return self.by_axis[tag, axis]
