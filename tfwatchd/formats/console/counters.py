"""Which of a console's counters is the training step, and how far it has come over all its epochs."""

import math
from dataclasses import dataclass

from tfwatchd.formats.console import grammar
from tfwatchd.formats.console.grammar import Evidence, Line
from tfwatchd.formats.format import MAX_STEP

MAX_COUNTERS = 16
MIN_ADVANCES = 2
# "Step 3: build the index" is no training, so a printed counter with no loss must go on for longer.
MIN_BARE_ADVANCES = 10
# Some samplers give each epoch a slightly different length.
SAME_TOTAL_RATIO = 0.05
# For this many lines after an epoch's start, another rank may still print the end of the last.
LATE_LINES = 4
DAY_SECONDS = 86400


@dataclass(eq=False)
class Counter:
    last: Line
    nested: bool  # drawn below another bar
    axis: int
    evidence: Evidence
    base: int = 0  # the steps of earlier epochs
    base_seconds: float = 0
    stride: int = 0
    advances: int = 0
    has_led: bool = False
    has_wrapped: bool = False
    closed: bool = False  # its bar was wiped
    told_finished: bool = False
    told_of_more: bool = False  # epochs, by a line after it
    _wraps: int = 0  # since the epoch's number last changed
    _late: tuple[int, int] = (0, 0)  # lines left in which to expect that, and from which number on

    @property
    def step(self) -> int:
        return min(self.base + self.last.number, MAX_STEP)  # epochs times their length can be anything

    @property
    def seconds(self) -> float:
        return self.base_seconds + self.last.seconds

    @property
    def is_complete(self) -> bool:
        # Printed lines come every so many steps, often from 0, so the last falls short of the total.
        short = 0 if self.last.kind == grammar.BAR else self.stride
        return self.closed or self.last.number + short >= (self.last.total or math.inf)

    def is_due(self, has_loss: bool) -> bool:
        """Whether more steps should come. A server also draws the same bar again and again, but it has no loss."""
        epoch = self.last.epoch
        epochs = self.last.epochs
        more_epochs = self.has_wrapped and has_loss if epoch is None else epoch < (epochs or math.inf)
        return not self.told_finished and (more_epochs or self.told_of_more or not self.is_complete)

    def fits(self, line: Line) -> bool:
        last = self.last
        if line.kind != last.kind or (line.kind != grammar.BAR and line.evidence != last.evidence):
            return False
        return math.isclose(line.total or 0, last.total or 0, rel_tol=SAME_TOTAL_RATIO * (line.epoch is not None))

    def is_restarted_by(self, line: Line) -> bool:
        """Another trial has begun, or we have only now learned how many epochs came before."""
        if line.epoch is None or self.last.epoch is None:
            return self.last.epoch is None and (line.epoch or 0) > 1 and line.kind == grammar.BAR
        return line.epoch < self.last.epoch - (line.number > self.last.number)

    def advance(self, line: Line) -> bool:
        last = self.last
        before = self.step
        epochs = 0 if line.epoch is None or last.epoch is None else line.epoch - last.epoch
        late_lines, late_number = self._late
        self._late = (max(0, late_lines - 1), late_number)
        self.closed = False
        fell_little = 2 * line.number > last.number or LATE_LINES >= last.number != last.total
        is_behind = (line.number < last.number and fell_little) or (late_lines and line.number >= late_number)
        if epochs < 0 or (is_behind and not epochs):
            return False  # another rank's line
        length = max(last.number, last.total or 0) if 2 * last.number > (last.total or 0) or epochs else last.number
        if line.number < last.number or (epochs and line.number == last.number == last.total and self.stride):
            self.base += length
            self._wraps += 1
            self.has_wrapped = True
            self._late = (LATE_LINES, last.number) if last.number > 2 * LATE_LINES and line.epoch is None else (0, 0)
        if epochs:
            if self.has_wrapped and (epochs > 1 or line.number > last.number):
                self.base += length * max(0, epochs - self._wraps)  # whole epochs that we did not see
            self._wraps = 0
        if line.seconds < last.seconds:
            is_next_day = last.seconds - line.seconds > DAY_SECONDS / 2
            self.base_seconds += last.seconds if line.kind == grammar.BAR else DAY_SECONDS * is_next_day
        self.last = line
        self.evidence = max(self.evidence, line.evidence)
        if self.step == before:
            return False
        self.stride = self.step - before
        self.advances += 1
        self.told_finished = False
        return True


class Election:
    """Among the bars of one console, or among its printed lines."""

    def __init__(self) -> None:
        self.lead: Counter | None = None
        self._counters: list[Counter] = []  # the most recent last
        self._challenger: tuple[Counter | None, int] = (None, 0)  # with its advances since the lead's last
        self._restarts = 0

    def count(self, line: Line, nested: bool, first_epoch: int) -> tuple[Counter, bool]:
        """The line's counter, and whether it has advanced."""
        counter = next((candidate for candidate in reversed(self._counters) if candidate.fits(line)), None)
        if counter:
            self._counters.remove(counter)
        if counter and counter.is_restarted_by(line):
            self.lead = None if counter is self.lead else self.lead
            self._restarts += 1
            counter = None
        advanced = counter is not None and counter.advance(line)
        counter = counter or self._new(line, nested, first_epoch)
        self._counters = [*self._counters[1 - MAX_COUNTERS :], counter]
        if advanced:
            streak = self._challenger[1] + 1 if self._challenger[0] is counter else 1
            self._challenger = counter, streak
            if counter is not self.lead and self._wins(counter, streak):
                self.lead = counter
                counter.has_led = True
        return counter, advanced

    def wipe(self) -> None:
        """tqdm wipes a bar that is not to be left on the screen."""
        if self._counters:
            self._counters[-1].closed = True

    def _new(self, line: Line, nested: bool, first_epoch: int) -> Counter:
        # A counter with a name, such as "step", as often counts through all epochs.
        in_epoch = line.kind in (grammar.BAR, grammar.BRACKET) and line.epoch is not None
        base = max(0, (line.epoch or 0) - first_epoch) * (line.total or 0) if in_epoch else 0
        # By its content, so that a restarted daemon finds the same axis.
        axis = (line.total or 0) + (self._restarts << 40)
        return Counter(line, nested, axis, line.evidence, base, stride=line.number * (line.number == line.total))

    def _wins(self, counter: Counter, streak: int) -> bool:
        is_bar = counter.last.kind == grammar.BAR
        lead = self.lead
        if counter.advances < (MIN_ADVANCES if is_bar or counter.evidence else MIN_BARE_ADVANCES):
            return False
        if lead is None or counter.last.kind == grammar.OWN:
            return True
        if lead.last.kind == grammar.OWN:
            return False
        if not is_bar:
            is_next = lead.is_complete and not (counter.has_led or lead.has_wrapped) and streak >= MIN_ADVANCES
            return counter.advances > lead.advances + MIN_ADVANCES or (is_next and counter.evidence >= lead.evidence)
        if streak < MIN_ADVANCES or (counter.nested and not lead.nested):
            return False
        if counter.evidence != lead.evidence:
            return counter.evidence > lead.evidence
        # With no labels, a new bar may be the training after its preparation. One that returns must be the longer.
        return not counter.has_led or counter.advances > lead.advances
