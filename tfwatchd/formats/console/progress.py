"""Follows the counts and the losses in a console's lines, and turns those of the training into points."""

import math
import re

from tfwatchd.formats import tags
from tfwatchd.formats.console import shapes
from tfwatchd.formats.console.columns import Columns
from tfwatchd.formats.console.counter import Counter
from tfwatchd.formats.console.election import MIN_BARE_ADVANCES, MIN_LOSSES, Election
from tfwatchd.formats.console.losses import Losses
from tfwatchd.formats.console.names import Form
from tfwatchd.formats.console.shapes import BAR, Count, Line
from tfwatchd.formats.format import NO_STEP, Batch

MAX_COUNTERS = 128
DATED_SECONDS = 1e9  # no elapsed time is as long
# Some samplers give each epoch a slightly different length.
SAME_TOTAL_RATIO = 0.05


class Progress:
    def __init__(self, pattern: re.Pattern[str] | None = None) -> None:
        self.columns = Columns()
        self.first_epochs: dict[str, int] = {}  # whether they count from 0 or from 1, by key
        self._pattern = pattern
        self._counters: dict[tuple[str, int | None, bool], Counter] = {}  # the most recent last
        self._elections = {tags.BAR: Election(), tags.LINE: Election()}
        self._losses = Losses()
        self._loss_lines = Counter(Count("", Form.PLAIN, 0), Form.PLAIN, axis=0)
        self._settled: Counter | None = None
        self._begin()

    def _begin(self) -> None:
        self._header = Line()  # the last line that told of a new epoch: Keras names it on a line of its own
        self._is_new_epoch = False  # no bar has led since that line
        self._last_bar: Counter | None = None
        self._told: dict[str, tuple[int, int, bool]] = {}  # the last point of each tag
        self._has_stepped = False  # since the last loss
        self._restarts = 0
        self._work_done = 0
        self._is_at_work = False  # a bar that came after the last step is not full yet
        self._batches = [Batch(dated=False)]  # a new one begins with each new axis

    @property
    def lead(self) -> Counter | None:
        """Of a bar and a printed count, the one that looks more like the training step."""
        bars, lines = self._elections.values()
        bar, printed = bars.lead, lines.lead
        if self._settled or not (bar and printed):
            return self._settled or bar or printed
        if printed.form is not Form.OWN and math.isclose(bar.step, printed.step, rel_tol=0.1):
            return bar
        bar_losses, printed_losses = bars.losses_of(bar), lines.losses_of(printed)
        if printed.form is Form.EPOCH:
            return bar if bar.form > Form.BARE or 2 * bar_losses >= printed_losses else printed
        return printed if 2 * printed_losses > bar_losses or printed.form is Form.OWN else bar

    @property
    def is_sure(self) -> bool:
        """A bar with no label and no loss may count anything."""
        lead = self.lead
        return lead is not None and (lead.form is not Form.BARE or self._losses.chosen is not None)

    @property
    def finished_counter(self) -> Counter | None:
        """The likeliest counter of training steps, if it has made its last."""
        lead = self.lead
        return lead if lead and not lead.is_due(bool(self._losses.chosen)) else None

    def take(self) -> list[Batch]:
        batches = self._batches
        self._batches = [Batch(dated=False)]
        for batch in batches:
            # The daemon times lines by their arrival, since a container may have another time zone.
            batch.dated = self._settled is not None and self._settled.seconds > DATED_SECONDS
        return batches

    def settle(self) -> None:
        """The log has been read to its end. When it is read again, only its training counts, from its first step."""
        self._settled = self.lead or self._last_resort()
        self._losses.is_settled = True
        for counter in self._counters.values():
            counter.rewind()
        self._begin()

    def _last_resort(self) -> Counter | None:
        """A log too short for any count to advance, or one that prints a loss and no count at all."""
        if (source := self._losses.chosen) is None:
            return None
        if source.counter and (source.counter.form or source.counter.is_bar):
            return source.counter if source.news <= MIN_LOSSES else None
        return self._loss_lines if source.news >= MIN_BARE_ADVANCES else None

    def wipe(self) -> None:
        """tqdm wipes a bar that is not to be left on the screen."""
        if self._last_bar:
            self._last_bar.closed = True
        self._is_at_work = False
        self._tell()

    def read(self, text: str) -> None:
        is_custom = self._pattern and self._pattern.search(text)
        line = shapes.parse(text if is_custom else self.columns.reword(text), self._pattern)
        line = line._replace(is_work=line.is_work or self._is_between_epochs(line))
        counters = []
        moved = []
        for count in line.counts:
            counter, has_moved = self._follow(count, line)
            counters.append(counter)
            moved += [counter] * has_moved
        is_bar = bool(counters) and counters[0].is_bar
        if not self._settled:
            self._elect(line, moved)
        leads = self._leads.values()
        if not set(moved).isdisjoint(leads):
            self._has_stepped = True
            self._is_at_work = False
            self._is_new_epoch &= not is_bar
        elif moved and line.is_progress:
            self._is_at_work = not counters[0].is_complete and bool(counters[0].last.total) if is_bar else self._is_at_work
            self._work_done += 1
            self._batch.add(tags.WORK, math.nan, self._work_done, 1)
        for lead in leads:
            lead.told_finished |= line.says_finished and lead not in counters
        self._last_bar = counters[0] if is_bar else self._last_bar
        self._tell()
        if moved or not is_bar:  # a bar is redrawn with the same values
            self._add_values(line, counters)

    @property
    def _leads(self) -> dict[str, Counter]:
        if self._settled:
            return {tags.BAR if self._settled.is_bar else tags.LINE: self._settled}
        return {tag: election.lead for tag, election in self._elections.items() if election.lead}

    @property
    def _batch(self) -> Batch:
        return self._batches[-1]

    def _election_of(self, counter: Counter) -> Election:
        return self._elections[tags.BAR if counter.is_bar else tags.LINE]

    def _is_between_epochs(self, line: Line) -> bool:
        """Another bar, after this epoch's own has filled: Keras draws an evaluation just like its training."""
        lead = self._elections[tags.BAR].lead
        if not (lead and lead.epoch and line.counts and line.counts[0].key == BAR):
            return False
        is_other = line.counts[0].total != lead.last.total and line.epoch is None
        return is_other and lead.is_complete and not self._is_new_epoch

    def _follow(self, count: Count, line: Line) -> tuple[Counter, bool]:
        """The count's counter, and whether its number is news."""
        is_epoch = count.form is Form.EPOCH
        epoch = None if is_epoch else line.epoch or self._header.epoch
        counter = self._counter_of(count, line.is_work and not is_epoch, bool(epoch))
        is_new = not counter.has_begun
        gain = 0
        if is_new or not (counter.step or count.number):
            # A summary follows its epoch, and may be the last of an earlier run.
            is_inside = epoch and (line.epoch or not self._header.values)
            before = epoch.number - self.first_epochs.get(epoch.key, int(bool(epoch.total))) if epoch and is_inside else 0
            counter.begin(count, epoch, max(0, before))
        else:
            gain = counter.follow(count, epoch, line.epoch is not None)
        counter.time(shapes.seconds_of(line.clock) if gain or is_new else math.nan)
        if count == line.epoch:
            self._note_epoch(line, is_news=is_new or bool(gain))
        if self._settled or (line.is_work and not is_epoch):
            return counter, is_new or bool(gain)
        if gain > 0:
            self._election_of(counter).advance(counter, bool(line.loss_name))
        elif gain < 0:
            self._election_of(counter).go_back(counter)
            self._restarts += counter in self._leads.values() and -gain >= counter.step
        return counter, is_new or bool(gain)

    def _counter_of(self, count: Count, is_work: bool, has_epochs: bool) -> Counter:
        key = (count.key, None if count.form is Form.EPOCH else count.total, is_work)
        known = key
        if key not in self._counters and count.total and has_epochs:
            alike = (other for other in self._counters if other[::2] == key[::2])
            known = next((other for other in alike if math.isclose(other[1] or 0, count.total, rel_tol=SAME_TOTAL_RATIO)), key)
        counter = self._counters.pop(known, None) or Counter(count, count.form, axis=count.total or 0)
        self._counters[known] = counter
        if len(self._counters) > MAX_COUNTERS:
            self._forget()
        return counter

    def _forget(self) -> None:
        """Keeps the leads, the most recent counters, and those that have come furthest."""
        counters = list(self._counters.values())
        furthest = sorted(counters, key=lambda counter: counter.advances)
        kept = {*counters[-MAX_COUNTERS // 4 :], *furthest[-MAX_COUNTERS // 4 :], *self._leads.values()}
        self._counters = {key: counter for key, counter in self._counters.items() if counter in kept}
        for election in self._elections.values():
            election.tallies = {counter: tally for counter, tally in election.tallies.items() if counter in kept}

    def _note_epoch(self, line: Line, is_news: bool) -> None:
        assert line.epoch
        if line.epoch.number in (0, 1) and len(self.first_epochs) < MAX_COUNTERS:
            self.first_epochs.setdefault(line.epoch.key, line.epoch.number)
        if is_news:
            self._header = line
        self._is_new_epoch = True
        # A bar with no epoch of its own may be followed by a line such as "Epoch 1/10: loss 0.2".
        lead = self._elections[tags.BAR].lead
        if lead and lead.epoch is None and line.epoch.total:
            lead.told_of_more = line.epoch.number + 1 < line.epoch.total  # they may count from 0

    def _elect(self, line: Line, moved: list[Counter]) -> None:
        if not line.is_work and line.loss_name:
            for election in self._elections.values():
                election.note_loss()
        for counter in moved:
            election = self._election_of(counter)
            if counter in election.tallies and election.challenge(counter):
                self._losses.begin_anew()

    def _add_values(self, line: Line, counters: list[Counter]) -> None:
        lead = next((counter for counter in counters if counter in self._leads.values()), self.lead)
        for name, value in line.values:
            tag = name
            if name in ("loss", "error"):
                if line.is_work or not self._takes_loss(line, counters, value, must_fall=name == "error"):
                    continue
                tag = "loss"
            self._add(tag, lead, value)

    def _takes_loss(self, line: Line, counters: list[Counter], value: float, must_fall: bool) -> bool:
        is_news = self._has_stepped or line.is_progress
        self._has_stepped = False
        if not self._losses.take(line.loss_name, next(iter(counters), None), value, is_news, must_fall):
            return False
        if (lines := self._loss_lines) is self._settled:
            lines.begin(lines.last._replace(number=lines.step + 1), None, 0)
            lines.time(shapes.seconds_of(line.clock))
            self._tell()
        return True

    def _add(self, tag: str, at: Counter | None, value: float) -> None:
        if at is None or not at.has_begun:
            self._batch.add(tag, math.nan, NO_STEP, value)
            return
        self._batch.add(tag, at.seconds, at.step, value)
        if at.form is Form.EPOCH:
            self._batch.by_epoch.add(tag)

    def _tell(self) -> None:
        for tag, lead in self._leads.items():
            is_at_work = lead.is_bar and self._is_at_work and not lead.told_finished
            # By its content, so that a restarted daemon finds the same axis.
            axis = lead.axis + (self._restarts << 40)
            point = (axis, lead.step, lead.is_due(bool(self._losses.chosen)) or is_at_work)
            if lead.has_begun and point != self._told.get(tag):
                if self._batch.axes.get(tag, axis) != axis:
                    self._batches.append(Batch(dated=False))
                self._told[tag] = point
                self._batch.axes[tag] = axis
                self._batch.events += 1
                self._add(tag, lead, float(point[2]))
