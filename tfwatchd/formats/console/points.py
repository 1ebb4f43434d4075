"""Collects what a console has told, as the batches that every format gives."""

import math

from tfwatchd.formats import tags
from tfwatchd.formats.console.counter import Counter
from tfwatchd.formats.console.names import Form
from tfwatchd.formats.format import NO_STEP, Batch


class Points:
    def __init__(self) -> None:
        self.new_runs = 0
        self.moving_target = False
        self._batches = [Batch(dated=False)]  # a new one begins with each new axis
        self._told: dict[str, tuple[int, int, bool]] = {}  # the last point of each counter's tag
        self._work_done = 0

    def take(self) -> list[Batch]:
        batches = self._batches
        self._batches = [Batch(dated=False)]
        return batches

    def add_value(self, tag: str, at: Counter | None, value: float) -> None:
        batch = self._batches[-1]
        batch.moving_target = self.moving_target
        if at is None or not at.has_begun:
            batch.add(tag, math.nan, NO_STEP, value)
            return
        batch.add(tag, at.clock.seconds, at.step, value)
        if at.form is Form.EPOCH:
            batch.by_epoch.add(tag)

    def add_work(self) -> None:
        self._work_done += 1
        self._batches[-1].add(tags.WORK, math.nan, self._work_done, 1)

    def add_step(self, lead: Counter, is_due: bool) -> None:
        tag = tags.BAR if lead.is_bar else tags.LINE
        # By its content, so that a restarted daemon finds the same axis.
        axis = lead.axis + (self.new_runs << 40)
        point = (axis, lead.step, is_due)
        if not lead.has_begun or point == self._told.get(tag):
            return
        self._told[tag] = point
        if self._batches[-1].axes.get(tag, axis) != axis:
            self._batches.append(Batch(dated=False))
        self._batches[-1].axes[tag] = axis
        self._batches[-1].totals[tag] = lead.total_steps
        self._batches[-1].events += 1
        self.add_value(tag, lead, float(is_due))
