"""One count of a console, followed from line to line: how far it has come over all its epochs, and how evenly."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from tfwatchd.formats.console.clock import Clock
from tfwatchd.formats.console.names import Form
from tfwatchd.formats.console.shape import BAR, Count
from tfwatchd.formats.format import MAX_STEP, total_of

# Another rank lags by a few lines. A count that goes on from further back for longer has been resumed.
LATE_LINES = 4


class Epoch(NamedTuple):
    """What is known of the epoch that a count is in."""

    printed: Count | None = None
    is_sure: bool = False  # it changes just when the count begins anew
    done: int | None = None  # the epochs before it, if that shows
    planned: int | None = None  # how many there are


NO_EPOCH = Epoch()


@dataclass(slots=True)
class Tally:
    """What speaks for a counter as the training step."""

    born: int = 0  # the turn of its first advance
    turn: int = 0  # of its last
    advances: int = 0
    losses: int = 0  # the lines with a loss that followed an advance
    is_lead: bool = False


@dataclass(eq=False, slots=True)
class Counter:
    last: Count
    form: Form  # the best that its lines had
    axis: int
    tally: Tally = field(default_factory=Tally)
    has_begun: bool = False
    has_led: bool = False
    has_own_loss: bool = False
    epoch: Count | None = None
    planned_epochs: int | None = None
    base: int = 0  # the steps of earlier epochs
    length: int = 0  # of an epoch, once the count has begun anew
    stride: int = 0
    advances: int = 0
    even_advances: int = 0  # as long as the one before
    spans_epochs: bool = False
    clock: Clock = field(default_factory=Clock)
    closed: bool = False  # its bar was wiped
    told_finished: bool = False
    told_of_more: bool = False  # epochs, by a line after it
    _anchor: tuple[Count | None, int] = (None, 0)  # the last epoch that it began, and its base then
    _first: int = 0  # the first number of this epoch
    _behind: float = math.inf  # where the lines that lag began
    _late_lines: int = 0

    @property
    def is_bar(self) -> bool:
        return self.last.key == BAR

    @property
    def step(self) -> int:
        return min(self.base + self.last.number, MAX_STEP)  # epochs times their length can be anything

    @property
    def is_complete(self) -> bool:
        # Printed lines come every so many steps, often from 0, so the last falls short of the total.
        short = 0 if self.is_bar else self.stride
        return self.closed or self.last.is_within(short)

    @property
    def total_steps(self) -> int | None:
        """Over all its epochs. None while it may begin anew an unknown number of times."""
        total = self.last.total
        if not self.length and (self.epoch is None or self.spans_epochs or self.form is Form.GLOBAL):
            return total_of(total)
        is_per_epoch = self.length or self.form <= Form.BATCH or self.planned_epochs == 1
        if not (is_per_epoch and self.planned_epochs):
            return None
        return min(self.planned_epochs * (total or self.length), MAX_STEP) or None

    @property
    def epochs_done(self) -> int:
        return self.base // self.length if self.length else 0

    def may_end_within(self, lines: int) -> bool:
        return self.last.is_within(2 * lines * self.stride)

    def is_due(self, has_loss: bool) -> bool:
        """Whether more steps should come. A server also draws the same bar again and again, but it has no loss."""
        epoch = self.epoch
        more_epochs = not epoch.is_within(0) if epoch else bool(self.length) and has_loss
        return not self.told_finished and (more_epochs or self.told_of_more or not self.is_complete)

    def is_continued_by(self, count: Count) -> bool:
        """In a line of another shape, such as that of an evaluation after its last step."""
        if self.is_bar:  # tqdm drops a total that it has passed
            is_past_total = not count.total and 0 < self.axis <= self.last.number <= count.number
            return is_past_total and count.key == BAR and count.form is self.last.form
        is_next = 0 < count.number - self.last.number < self.stride and count.total == self.last.total
        return is_next and count.form >= Form.STEP and count.key.partition("#")[0] == self.last.key.partition("#")[0]

    def follow(self, count: Count, epoch: Epoch) -> int:
        """Takes its next line, and returns the steps that it has gained or lost."""
        if not (self.has_begun and (self.step or count.number)):
            self._begin(count, epoch)
            return 0
        epochs = self._epochs_until(epoch)
        if self.is_bar and epoch.is_sure and not (epochs or count.number):
            return 0  # Lightning empties its bar before it names the next epoch
        # Some logs show only one line of each epoch, and the daemon may skip whole epochs.
        is_next_epoch = count.number == self.last.number == self._first > 0 or (epoch.is_sure and self.length)
        begins_anew = count.number < self.last.number or bool(epochs and is_next_epoch)
        base = self._next_base(count, epoch, epochs) if begins_anew else self.base
        gain = base + count.number - self.step
        self.closed = False
        if self._is_late(gain):
            return 0
        if base > self.base:
            self.length = self._length(epochs)
            self._late_lines = LATE_LINES if not epoch.printed and self.length > 2 * LATE_LINES * self.stride else 0
        if epochs and (begins_anew or not self.length):
            self._anchor = (epoch.printed, base)
            self.spans_epochs |= self.last.number > 0 and not (begins_anew or self.is_complete)
        self._first = count.number if begins_anew else self._first
        self._move(count, epoch, base)
        self.told_finished &= not gain
        if gain > 0:
            self.advances += 1
            self.even_advances += gain == self.stride
            self.stride = gain
        return gain

    def _begin(self, count: Count, epoch: Epoch) -> None:
        """A count with a name, such as "step", as often runs through all epochs."""
        may_begin_anew = self.length or (self.form <= Form.BATCH and not self.spans_epochs)
        epochs_before = epoch.done if may_begin_anew else 0
        self._move(count, epoch, (epochs_before or 0) * (count.total or self.length))
        self._anchor = (self.epoch, self.base)
        self._first = count.number
        self.has_begun = True
        self.told_finished = False

    def _move(self, count: Count, epoch: Epoch, base: int) -> None:
        self.last = count
        self.form = max(self.form, count.form)
        self.epoch = epoch.printed
        self.planned_epochs = epoch.planned
        self.base = base

    def _epochs_until(self, epoch: Epoch) -> int:
        earlier = self._anchor[0]
        if epoch.printed is None:
            return 0
        if earlier is None:
            return 1
        epochs = epoch.printed.number - earlier.number
        # Lines of two shapes may number the epochs differently.
        return epochs if earlier.key == epoch.printed.key else int(epochs != 0)

    def _length(self, epochs: int) -> int:
        """Of the epoch that has just ended. A loop may break early, and then its total says nothing."""
        counts_from_zero = self._first == 0 < self.last.number and not self.is_bar
        number = self.last.number + int(counts_from_zero)
        total = self.last.total
        return max(number, total) if epochs or 2 * number > total else number

    def _next_base(self, count: Count, epoch: Epoch, epochs: int) -> int:
        """A count that begins anew is in its next epoch, or in a run that has gone back."""
        if self.form in (Form.EPOCH, Form.GLOBAL) or (self.told_finished and epochs <= 0):
            return 0
        fell_little = self.last.number > count.number > max(self._first, self.last.number / 2)
        if fell_little and not (epoch.is_sure and epochs and self.length):
            return self.base
        if epochs < 0 and epoch.done is not None:
            return epoch.done * self.length
        length = self._length(epochs)
        if epoch.is_sure or epochs < 0:
            # An epoch that was cut short does not show their length.
            return max(0, self._anchor[1] + epochs * max(length, self.length))
        is_near_end = self.closed or (self.may_end_within(1) and 2 * count.number <= self.last.number)
        if epochs or (is_near_end and self.form <= Form.BATCH):
            return self.base + length
        return self.base if self.last.number <= LATE_LINES else 0

    def _is_late(self, gain: int) -> bool:
        """Whether a line is from a rank that lags."""
        self._late_lines = max(0, self._late_lines - 1)
        if self._late_lines and 2 * gain > self.length:
            return True  # it is still at the end of the last epoch
        step = self.step + gain
        starts_over = 2 * step <= self.step and (self.step > LATE_LINES or self.is_complete)
        if gain >= 0 or starts_over:
            self._behind = math.inf if gain else self._behind
            return False
        self._behind = min(self._behind, step)
        return step <= self._behind + LATE_LINES * self.stride
