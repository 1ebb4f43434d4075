"""One count of a console, followed from line to line: how far it has come over all its epochs, and how evenly."""

import math
from dataclasses import dataclass

from tfwatchd.formats.console.names import Form
from tfwatchd.formats.console.shapes import BAR, Count
from tfwatchd.formats.format import MAX_STEP

# Another rank lags by a few lines. A count that goes on from further back for longer has been resumed.
LATE_LINES = 4
DAY_SECONDS = 86400


@dataclass(eq=False)
class Counter:
    last: Count
    form: Form  # the best that its lines had
    axis: int
    has_begun: bool = False
    epoch: Count | None = None  # its line's own, or else the last that was printed
    base: int = 0  # the steps of earlier epochs
    length: int = 0  # of an epoch, once the count has begun anew
    stride: int = 0
    advances: int = 0
    even_advances: int = 0  # as long as the one before
    spans_epochs: bool = False
    seconds: float = math.nan
    closed: bool = False  # its bar was wiped
    told_finished: bool = False
    told_of_more: bool = False  # epochs, by a line after it
    _anchor: tuple[Count | None, int] = (None, 0)  # the last epoch that it began, and its base then
    _first: int = 0  # the first number of this epoch
    _behind: int | None = None  # where the lines that lag began
    _late_lines: int = 0
    _clock: float = math.nan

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
        return self.closed or self.last.number + short >= (self.last.total or math.inf)

    def may_end_within(self, lines: int) -> bool:
        return self.last.number + 2 * lines * self.stride >= (self.last.total or math.inf)

    def is_due(self, has_loss: bool) -> bool:
        """Whether more steps should come. A server also draws the same bar again and again, but it has no loss."""
        epoch = self.epoch
        more_epochs = epoch.number < (epoch.total or math.inf) if epoch else bool(self.length) and has_loss
        return not self.told_finished and (more_epochs or self.told_of_more or not self.is_complete)

    def begin(self, count: Count, epoch: Count | None, epochs_before: int) -> None:
        """At its first line. A count with a name, such as "step", as often runs through all epochs."""
        may_restart = (self.is_bar or self.form <= Form.BATCH) and not self.spans_epochs
        length = (count.total or self.length) if self.length or may_restart else 0
        self.base = epochs_before * length
        self.last = count
        self.epoch = epoch
        self._anchor = (epoch, self.base)
        self._first = count.number
        self.has_begun = True
        self.told_finished = False

    def follow(self, count: Count, epoch: Count | None, is_own_epoch: bool) -> int:
        """Takes its next line, and returns the steps that it has gained or lost."""
        last = self.last
        epochs = _epochs_between(self._anchor[0], epoch)
        # Some logs show only one line of each epoch, and the daemon may skip whole epochs.
        is_next_epoch = count.number == last.number == self._first > 0 or (is_own_epoch and self.length)
        begins_anew = count.number < last.number or (epochs and is_next_epoch)
        length = self._length(epochs)
        base = self._next_base(count, epochs, length) if begins_anew else self.base
        gain = base + count.number - self.step
        self.closed = False
        if self._is_late(count, gain):
            return 0
        if base > self.base:
            self.length = length
            self._late_lines = LATE_LINES if epoch is None and length > 2 * LATE_LINES * self.stride else 0
        if begins_anew:
            self._first = count.number
        if epochs and (begins_anew or not self.length):
            self._anchor = (epoch, base)
        self.spans_epochs = not self.length and (self.spans_epochs or bool(epochs and is_own_epoch and last.number))
        self.base = base
        self.last = count
        self.epoch = epoch
        self.form = max(self.form, count.form)
        self.told_finished &= not gain
        if gain > 0:
            self.advances += 1
            self.even_advances += gain == self.stride
            self.stride = gain
        return gain

    def _length(self, epochs: int) -> int:
        """A loop may break early, and then its total says nothing."""
        number = self.last.number + (self._first == 0 < self.last.number and not self.is_bar)
        total = self.last.total or 0
        return max(number, total) if epochs or 2 * number > total else number

    def _next_base(self, count: Count, epochs: int, length: int) -> int:
        if self.last.form is Form.EPOCH or self.told_finished:
            return 0
        if epochs:
            # An epoch that was cut short does not show their length.
            return max(0, self._anchor[1] + epochs * max(length, self.length))
        if 2 * count.number > self.last.number or self.last.number <= LATE_LINES < (count.total or 0):
            return self.base
        is_near_end = self.closed or self.may_end_within(1)
        if is_near_end and (self.is_bar or self.form <= Form.BATCH):
            return self.base + length
        return self._anchor[1]

    def _is_late(self, count: Count, gain: int) -> bool:
        """Whether the line is from a rank that lags."""
        self._late_lines = max(0, self._late_lines - 1)
        if self._late_lines and 2 * gain > self.length:
            return True  # it is still at the end of the last epoch
        if gain >= 0:
            self._behind = None if gain else self._behind
            return False
        step = self.step + gain
        if 2 * step <= self.step and (self.step > LATE_LINES or self.is_complete):
            return False
        if self._behind is None or step < self._behind:
            self._behind = step
        return step <= self._behind + LATE_LINES * self.stride

    def time(self, clock: float) -> None:
        """A bar's clock begins anew with each epoch, and a time of day at midnight."""
        passed = clock - self._clock
        if passed < 0 and self.is_bar:
            passed = clock
        elif -DAY_SECONDS < passed < -DAY_SECONDS / 2:
            passed += DAY_SECONDS
        if not math.isnan(clock):
            self.seconds = clock if math.isnan(passed) else self.seconds + passed
            self._clock = clock

    def rewind(self) -> None:
        """Forgets where it is, and keeps what it has learned."""
        self.has_begun = False
        self._clock = math.nan
        self._behind = None


def _epochs_between(earlier: Count | None, later: Count | None) -> int:
    """Lines of two shapes may number the epochs differently, so a change of shape counts as one."""
    if later is None:
        return 0
    return later.number - earlier.number if earlier and earlier.key == later.key else 1
