"""All the counts of a console, each with its own counter, and the epoch that they are in."""

import math
from typing import NamedTuple

from tfwatchd.formats.console.clock import Clock
from tfwatchd.formats.console.counter import NO_EPOCH, Counter, Epoch
from tfwatchd.formats.console.line import Line
from tfwatchd.formats.console.names import Form
from tfwatchd.formats.console.shape import Count

MAX_COUNTERS = 128
# Some samplers give each epoch a slightly different length.
SAME_TOTAL_RATIO = 0.05


class Move(NamedTuple):
    counter: Counter
    gain: int  # in steps
    is_news: bool  # it has gained or lost steps, or this is its first line


class _Key(NamedTuple):
    words: str
    total: int
    is_work: bool
    has_loss: bool


class Counters:
    def __init__(self) -> None:
        self.first_epochs: dict[str, int] = {}  # whether they count from 0 or from 1, by their words
        self._counters: dict[_Key, Counter] = {}  # the most recent last
        self.rewind()

    def rewind(self) -> None:
        """Forgets where each count is, and keeps what has been learned of it."""
        self.is_new_epoch = False  # no step has come since the header
        self._header = Line()  # the last that told of a new epoch: Keras names it on a line of its own
        self._rivals: set[str] = set()  # other lines that have told of one since
        for counter in self.all:
            counter.has_begun = False
            counter.clock = Clock()

    @property
    def all(self) -> list[Counter]:
        return list(self._counters.values())

    def follow(self, count: Count, line: Line, leads: list[Counter]) -> Move:
        is_epoch = count.form is Form.EPOCH
        epoch = NO_EPOCH if is_epoch else self._epoch_of(line)
        counter = next((lead for lead in leads if lead.has_begun and lead.is_continued_by(count)), None)
        counter = counter or self._counter_of(_key_of(count, line), count, has_epochs=bool(epoch.printed))
        is_new = not counter.has_begun
        gain = counter.follow(count, epoch)
        is_news = is_new or gain != 0
        if is_news:
            counter.clock.set(line.clock, counter.is_bar)
        # A setting, such as "epoch: 30", never advances.
        if count == line.epoch and (counter.advances or count.total or count.number <= 1):
            self._note_epoch(count, line, is_news)
        return Move(counter, gain, is_news)

    def _epoch_of(self, line: Line) -> Epoch:
        if (count := line.epoch or self._header.epoch) is None:
            return NO_EPOCH
        # tqdm draws on stderr, and a header on stdout can come many epochs late.
        is_sure = bool(line.epoch) or not (line.is_bar and line.clock)
        # A line with figures sums up the epoch before.
        is_inside = line.epoch or (self.is_new_epoch and not self._header.values)
        first, planned = (0, line.planned_epochs) if line.planned_epochs else self._guess_numbering(count)
        return Epoch(count, is_sure, max(0, count.number - first) if is_inside else None, planned)

    def _guess_numbering(self, epoch: Count) -> tuple[int, int]:
        """The number of the first epoch, and how many there are."""
        if epoch.number <= 1 and len(self.first_epochs) < MAX_COUNTERS:
            self.first_epochs.setdefault(epoch.key, epoch.number)
        first = self.first_epochs.get(epoch.key, 1 if epoch.total else 0)
        # "Epoch 0/9" is the first of ten, and so is "Epoch 0/10".
        if first == 0 and (epoch.total % 5 or 0 < epoch.total == epoch.number):
            return first, epoch.total + 1
        return first, epoch.total

    def _note_epoch(self, count: Count, line: Line, is_news: bool) -> None:
        """Lines of two shapes may number the epochs differently, so the header keeps its shape while that goes on."""
        header = self._header.epoch
        if header is None or header.key == count.key or (is_news and count.key in self._rivals):
            self._header = line
            self._rivals.clear()
            self.is_new_epoch = True
        elif is_news and len(self._rivals) < MAX_COUNTERS:
            self._rivals.add(count.key)

    def _counter_of(self, key: _Key, count: Count, has_epochs: bool) -> Counter:
        if key not in self._counters and key.total and has_epochs:
            key = next((other for other in reversed(self._counters) if _is_alike(key, other)), key)
        counter = self._counters.pop(key, None) or Counter(count, count.form, axis=count.total)
        self._counters[key] = counter
        if len(self._counters) > MAX_COUNTERS:
            self._forget()
        return counter

    def _forget(self) -> None:
        """Keeps the most recent counters, and the likeliest to be the training."""
        likeliest = sorted(self.all, key=lambda counter: (counter.tally.is_lead, counter.advances))
        kept = {*self.all[-MAX_COUNTERS // 4 :], *likeliest[-MAX_COUNTERS // 4 :]}
        self._counters = {key: counter for key, counter in self._counters.items() if counter in kept}


def _key_of(count: Count, line: Line) -> _Key:
    """An evaluation may print the same words as the training, with another total or with no loss."""
    if count.form is Form.EPOCH:
        return _Key(count.key, 0, is_work=False, has_loss=False)
    return _Key(count.key, count.total, line.is_work, has_loss=line.loss is not None and not line.is_bar)


def _is_alike(key: _Key, other: _Key) -> bool:
    same_total = math.isclose(key.total, other.total, rel_tol=SAME_TOTAL_RATIO)
    return same_total and other._replace(total=key.total) == key
