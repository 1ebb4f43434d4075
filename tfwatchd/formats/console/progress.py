"""Follows the counts and the losses in a console's lines, and turns those of the training into points."""

import re

from tfwatchd.formats.console import election
from tfwatchd.formats.console.columns import Columns
from tfwatchd.formats.console.counter import NO_EPOCH, Counter
from tfwatchd.formats.console.counters import MAX_COUNTERS, Counters, Move
from tfwatchd.formats.console.election import MIN_BARE_ADVANCES, MIN_LOSSES, Election
from tfwatchd.formats.console.line import ESCAPE, Line, of_groups, parse
from tfwatchd.formats.console.losses import Losses
from tfwatchd.formats.console.names import Form
from tfwatchd.formats.console.points import Points
from tfwatchd.formats.console.shape import Count


class Progress:
    def __init__(self, pattern: re.Pattern[str] | None = None) -> None:
        self.columns = Columns()
        self.counters = Counters()
        self.points = Points()
        self.speaks_of_training = False
        self._pattern = pattern
        self._bars = Election(self.counters)
        self._printed = Election(self.counters)
        self._losses = Losses()
        self._loss_lines = Counter(Count("", Form.PLAIN, 0), Form.PLAIN, axis=0)
        self._moved: set[Counter] = set()  # since the last loss
        self._last_bar: Counter | None = None
        self._last_values = ""
        self._turn = 0  # the lines on which a lead has moved
        self._is_at_work = False  # a bar that came after the last step is not full yet

    @property
    def lead(self) -> Counter | None:
        bar = self._bars.lead
        printed = self._printed.lead
        return election.likelier(bar, printed) if bar and printed else bar or printed

    @property
    def is_settled(self) -> bool:
        return self._losses.is_settled

    @property
    def is_guess(self) -> bool:
        """A bar with no label and no loss may count anything."""
        lead = self.lead
        return lead is not None and lead.form is Form.BARE and self._losses.chosen is None

    @property
    def finished_counter(self) -> Counter | None:
        """The likeliest counter of training steps, if none of the leads has more to come."""
        has_loss = self._losses.chosen is not None
        trains = (lead for lead in self._leads if lead.has_own_loss or lead is self.lead)
        return None if any(lead.is_due(has_loss) for lead in trains) else self.lead

    def settle(self) -> None:
        """The log has been read to its end. When it is read again, only its training counts, from its first step."""
        bar = self._bars.lead
        if bar is None or (bar.form is Form.BARE and bar.is_complete and bar.tally.losses < MIN_LOSSES):
            self._bars.lead = election.longest(self.counters.all) or bar
        lead = self.lead or self._last_resort()
        self._bars.lead = None
        self._printed.lead = None
        if lead:
            self._election_of(lead).lead = lead
        self._losses.is_settled = True
        self.counters.rewind()
        self.points = Points()

    def wipe(self) -> None:
        """tqdm wipes a bar that is not to be left on the screen."""
        if self._last_bar:
            self._last_bar.closed = True
        self._is_at_work = False
        self._add_steps()

    def read(self, text: str) -> None:
        if self._pattern and (own := self._pattern.search(ESCAPE.sub("", text))):
            line = of_groups(own.groupdict())
        else:
            line = parse(self.columns.reword(text))
        if self._is_between_epochs(line):
            line = line._replace(is_work=True)
        moves = [self.counters.follow(count, line, self._leads) for count in line.counts]
        counters = [move.counter for move in moves]
        if not self.is_settled:
            self._elect(line, moves)
        is_news = self._note_moves(line, moves)
        self._note_words(line)
        self._add_steps()
        if is_news or not line.is_bar or repr(line.values) != self._last_values:  # else it is only redrawn
            self._last_values = repr(line.values)
            self._add_values(line, counters)

    @property
    def _leads(self) -> list[Counter]:
        return list(filter(None, (self._bars.lead, self._printed.lead)))

    def _last_resort(self) -> Counter | None:
        """A log too short for any count to lead, or one that prints a time, a loss and no count at all."""
        if (source := self._losses.chosen) is None:
            return None
        if named := [counter for counter in self.counters.all if counter.advances and counter.form >= Form.EPOCH]:
            return max(named, key=lambda counter: (counter.has_own_loss, counter.advances, counter.form))
        if source.counter and source.counter.form:
            return source.counter if source.news <= MIN_LOSSES else None
        is_regular = source.is_timed and source.loss.is_named and source.news >= MIN_BARE_ADVANCES
        return self._loss_lines if is_regular else None

    def _is_between_epochs(self, line: Line) -> bool:
        """Another bar, after this epoch's own has filled: Keras draws an evaluation just like its training."""
        lead = self._bars.lead
        if not (lead and lead.epoch and line.is_bar) or line.epoch or self.counters.is_new_epoch:
            return False
        return lead.is_complete and line.counts[0].total != lead.last.total

    def _elect(self, line: Line, moves: list[Move]) -> None:
        # An epoch is the training's, even in an evaluation's line.
        running = [move for move in moves if move.gain and (move.counter.form is Form.EPOCH or not line.is_work)]
        for counter, gain, _ in running:
            self._election_of(counter).note(counter, gain)
            counter.has_own_loss |= line.loss is not None
            self.points.new_runs += counter.tally.is_lead and -gain >= counter.step
            if len(self._moved) < MAX_COUNTERS:
                self._moved.add(counter)
        if line.loss and not line.is_work and (line.loss.is_named or self._losses.chosen):
            while self._moved:
                self._moved.pop().tally.losses += 1
        for counter, _, _ in running:
            self._election_of(counter).challenge(counter)

    def _election_of(self, counter: Counter) -> Election:
        return self._bars if counter.is_bar else self._printed

    def _note_moves(self, line: Line, moves: list[Move]) -> bool:
        """Whether the line has any news."""
        moved = [move.counter for move in moves if move.is_news]
        if any(counter in self._leads for counter in moved):
            self._turn += 1
            self._is_at_work = False
        elif moved and line.is_progress:
            self.points.add_work()
            if line.is_bar:
                self._is_at_work = line.counts[0].number < line.counts[0].total
        if line.is_bar:
            self._last_bar = moves[0].counter
            self.counters.is_new_epoch &= self._last_bar is not self._bars.lead
        return bool(moved)

    def _note_words(self, line: Line) -> None:
        self.speaks_of_training |= line.speaks_of_training
        if line.loss or line.is_progress:  # a listing of settings may name anything
            self.points.moving_target |= line.moving_target
        for lead in self._leads:
            lead.told_finished |= line.says_finished
        # A bar with no epoch of its own may be followed by a line such as "Epoch 1/10: loss 0.2".
        bar = self._bars.lead
        if bar and not bar.epoch and line.epoch and line.epoch.total:
            bar.told_of_more = line.epoch.number + 1 < line.epoch.total  # they may count from 0

    def _add_steps(self) -> None:
        for lead in self._leads:
            is_at_work = lead.is_bar and self._is_at_work and not lead.told_finished
            self.points.add_step(lead, is_at_work or lead.is_due(self._losses.chosen is not None))

    def _add_values(self, line: Line, counters: list[Counter]) -> None:
        lead = next((counter for counter in counters if counter in self._leads), self.lead)
        for tag, value in line.values:
            if tag == "loss" and not self._losses.take(line, next(iter(counters), None), value, self._turn):
                continue
            if tag == "loss" and lead and lead is self._loss_lines:
                lead.follow(lead.last._replace(number=lead.step + 1), NO_EPOCH)
                lead.clock.set(line.clock, is_bar=False)
                self._add_steps()
            self.points.add_value(tag, lead, value)
