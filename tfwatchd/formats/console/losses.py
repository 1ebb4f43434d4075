"""Which of a console's losses is the training's: the one that is printed most often as the steps go by."""

from dataclasses import dataclass

from tfwatchd.formats.console.counter import Counter
from tfwatchd.formats.console.line import Line
from tfwatchd.formats.console.names import Loss

MAX_SOURCES = 64
FIRST_VALUES = 3


@dataclass(slots=True, eq=False)
class Source:
    """One loss in one shape of line."""

    loss: Loss
    counter: Counter | None  # the first of its line
    last: float
    is_timed: bool
    turn: int = 0  # of its last line
    news: int = 0  # its lines that followed a step
    streak: int = 0  # those since the chosen source's last line
    lowest_at_first: float = float("inf")
    total: float = 0

    @property
    def has_fallen(self) -> bool:
        return self.total < self.news * self.lowest_at_first and self.news > FIRST_VALUES

    def add(self, value: float) -> None:
        self.news += 1
        self.streak += 1
        self.total += value
        if self.news <= FIRST_VALUES:
            self.lowest_at_first = min(self.lowest_at_first, value)


class Losses:
    def __init__(self) -> None:
        self.chosen: Source | None = None
        self.is_settled = False
        self._sources: dict[tuple[str, Counter | None], Source] = {}

    def take(self, line: Line, counter: Counter | None, value: float, turn: int) -> bool:
        """Whether this value is the training's loss. `turn` rises with each step, and is 0 before the first."""
        if line.loss is None or line.is_work:
            return False
        key = (line.loss.name, counter)
        source = self._sources.get(key) or Source(line.loss, counter, value, bool(line.clock))
        if self.is_settled:
            return source is self.chosen
        self._sources[key] = source
        if len(self._sources) > MAX_SOURCES:
            del self._sources[min(self._sources, key=lambda key: self._sources[key].news)]
        # With no step to go by, a loss must change, or stand beside a count. One in a listing of settings does not.
        if turn > source.turn or (not turn and (line.is_progress or value != source.last)):
            source.add(value)
        source.turn = turn
        source.last = value
        if self._wins(source):
            self.chosen = source
        if source is self.chosen:
            for other in self._sources.values():
                other.streak = 0
        return source is self.chosen

    def _wins(self, source: Source) -> bool:
        if not (source.news and (source.loss.is_named or source.has_fallen)):
            return False
        chosen = self.chosen
        if chosen is None:
            return True
        is_better_named = source.loss.rank > chosen.loss.rank and 2 * source.news > chosen.news
        # One that is merely printed twice as often must not take turns with the main loss.
        return is_better_named or source.streak >= (2 if source.loss.rank >= chosen.loss.rank else FIRST_VALUES + 1)
