"""Which of a console's losses is the training's: the one that is printed again and again as the steps go by."""

from dataclasses import dataclass

from tfwatchd.formats.console.counter import Counter

MAX_SOURCES = 64


@dataclass(slots=True, eq=False)
class Source:
    counter: Counter | None  # the first of its line
    first: float
    last: float
    news: int = 0  # its lines that had another value, or came after a step
    has_fallen: bool = False


class Losses:
    def __init__(self) -> None:
        self.is_settled = False
        self._sources: dict[tuple[str, Counter | None], Source] = {}
        self.chosen: Source | None = None

    def take(self, name: str, counter: Counter | None, value: float, has_stepped: bool, must_fall: bool) -> bool:
        """Whether this value is the training's loss. One with no such name, as `rmse`, shows it by falling."""
        key = (name, counter)
        if self.is_settled:
            return self.chosen is not None and self._sources.get(key) is self.chosen
        source = self._sources.pop(key, None) or Source(counter, value, value)
        self._sources[key] = source
        if len(self._sources) > MAX_SOURCES:
            del self._sources[min(self._sources, key=lambda key: self._sources[key].news)]
        source.news += has_stepped or value != source.last
        source.has_fallen |= value < source.first
        source.last = value
        rival_news = self.chosen.news if self.chosen else 0
        if source.news > 2 * rival_news and (source.has_fallen or not must_fall):
            self.chosen = source
        return source is self.chosen

    def begin_anew(self) -> None:
        """Another counter leads, and its loss may be another."""
        for source in self._sources.values():
            source.news = min(source.news, 1)
