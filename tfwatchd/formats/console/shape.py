"""What the numbers in one shape of line stand for. A log repeats a few shapes, so each is studied only once."""

import re
from typing import NamedTuple

from tfwatchd.formats.console import names
from tfwatchd.formats.console.names import Form, Loss
from tfwatchd.formats.tags import MOVING_TARGET

MAX_COUNTS = 6  # of a line
MAX_DIGITS = 12
BAR = "bar"
FRACTION = "fraction"  # of an epoch, as Hugging Face prints it

# In a shape, # stands for a number, ¤ for a time, and ━ for the drawing of a bar. The match ends at the bar's count.
_BAR = re.compile(
    r"(?=#[kmgt]?(?:/[#?][kmgt]?| ?[a-z]{1,20}) \[¤[<,])"  # tqdm
    r"|━[^/]{0,16}?(?=#/[#?-].{0,24}¤)|% ━ (?=#/#)"  # Rich and Ultralytics
    r"|(?=#/(?:#|unknown)(?: ━(?! #/)|[- ]+#s[- ]|\] #%━))"  # Keras and Ignite
)
_ELAPSED = re.compile(r"[^¤]*(?<!<)¤(?:[<,\]]| •)")  # Keras shows only the time left
_NO_STEPS = re.compile(r"#[kmgt]/|b/s| examples/s")  # a bar of bytes, or a pass over a data set
_DIGITS = re.compile(r"\w*\d\w*")  # as in "E5" or "26m54s"
_AFTER = re.compile(r"after # ([a-z]+?)e?s\b")  # "after 3 epochs" reads as "after epoch 3"
_OF = re.compile(r"\]? ?(?:/|of|out of) ?\[? ?")
_UNIT = re.compile(r"[a-z%]")
_NESTED = re.compile(r"\]?[ :]*\[ ?|, |:")


class Count(NamedTuple):
    key: str  # the same in each line that continues this count
    form: Form
    number: int
    total: int = 0  # if its line shows one

    def is_within(self, steps: int) -> bool:
        """Of its total."""
        return 0 < self.total <= self.number + steps


class _Place(NamedTuple):
    """Of a count among the numbers of a line."""

    at: int
    key: str
    form: Form
    has_total: bool

    def read(self, numbers: list[str]) -> Count:
        total = int(numbers[self.at + 1]) if self.has_total else 0
        number = float(numbers[self.at])  # an epoch may have a fraction, and a bar of bytes shows 12.3M
        return Count(self.key, self.form, int(number) if 0 <= number < 10**MAX_DIGITS else 0, total)


class Shape:
    def __init__(self, text: str, is_whole: tuple[bool, ...]) -> None:
        self._text = text = _AFTER.sub(r"after \1 #", text)
        self._gaps = text.split("#")
        self._is_whole = (*is_whole, False)
        self.values: dict[str, tuple[int, float]] = {}  # by tag: its position, and its unit
        self.loss: Loss | None = None
        self._find_values()
        taken = {at for at, _ in self.values.values()}
        self.places = [self._place(at) for at in range(len(is_whole)) if at not in taken and self._may_count(at)]
        if bar := _BAR.search(text):
            self._take_bar(bar.end())
        self.epoch = self._find_epoch()
        self.places.sort(key=lambda place: (place.key != BAR, -place.form, not place.has_total))
        del self.places[MAX_COUNTS:]
        start = self._start(self.places[0].at) if self.places else text
        if bar:
            counts_other = names.prepares(start) or bool(_NO_STEPS.search(text))
            self.clock = start.count("¤")
            self.has_clock = bool(_ELAPSED.match(text, len(start)))
        else:
            counts_other = "eval/loss" in self.values and "round #" not in text
            self.clock = 0
            self.has_clock = "¤" in start.partition("eta")[0]  # an "eta" before the count is no clock
        self.is_work = not self.loss and (counts_other or names.evaluates(start))
        if self.is_work and bar:
            self.places[0] = self.places[0]._replace(form=Form.PLAIN)
        # Lightning's Rich bar calls the first of six epochs "Epoch 0/5".
        self.last_epoch_at = self.epoch.at + 1 if self.epoch and self.epoch.has_total and "v_num" in text else 0
        may_be_finished = names.MAY_BE_FINISHED.search(text) and not self.epoch
        self.says_finished = bool(may_be_finished or names.FINISHED.search(text))
        self.speaks_of_training = bool(names.TRAINING.search(text))
        self.moving_target = bool(MOVING_TARGET.search(text))

    def _start(self, at: int) -> str:
        return "#".join(self._gaps[: at + 1])

    def _name(self, at: int) -> str:
        """As in "loss 0.5", or else "loss at step 3: 0.5", or else "0.5 loss,"."""
        before = re.split("[,;] ", self._gaps[at])[-1]
        if names.words_of(before):
            return before
        if self._is_whole[at - 1] and not self._is_whole[at] and re.fullmatch(r" ?(?::|=|is) ?", before):
            return self._gaps[at - 1]
        after = re.match(r" ([a-z ]+),", self._gaps[at + 1])
        return after[1] if after else before

    def _find_values(self) -> None:
        losses = []
        for at in range(len(self._gaps) - 1):
            name = self._name(at)
            after = self._gaps[at + 1]
            tag = names.tag_of(name, self._is_whole[at])
            if at == 1 and self._is_whole[:2] == (True, False) and re.match(r"[^\w#]*#[^\w#%]*#", self._text):
                tag = tag or "error"  # as in "120: 0.53"
            if tag in ("loss", "error") and names.evaluates(self._start(at)):
                tag = "eval/loss" if tag == "loss" else ""
            if tag not in ("loss", "error"):
                self.values.setdefault(tag, (at, 1000 if re.match(r" ?ms\b", after) or "(ms)" in name else 1))
            elif not re.match(r"%| ?(?:m?s|sec|seconds|min)\b(?![:=])", after):
                losses.append((names.loss_of(name, tag), at))
        if losses:
            self.loss, at = max(losses, key=lambda found: (found[0].rank, not self._is_whole[found[1]]))
            self.values["loss"] = (at, 1)
        self.values.pop("", None)
        if "data_time" not in self.values:  # alone, "time" is as often the time since the start
            self.values.pop("step_time", None)

    def _may_count(self, at: int) -> bool:
        if at and _OF.fullmatch(self._gaps[at]):
            return False  # a total
        if self._gaps[at + 1 : at + 3] in ([",", ","], ["/", "/"]) or self._is_day(at):
            return False  # a list or a date
        if names.counts_runs(self._gaps[at]):
            return False  # such as a fold
        is_epoch = names.form_of(self._gaps[at]) is Form.EPOCH
        return (self._is_whole[at] or is_epoch) and not _UNIT.match(self._gaps[at + 1])

    def _is_day(self, at: int) -> bool:
        return not names.form_of(self._gaps[at]) and "#".join(self._gaps[at + 1 : at + 3]).startswith("/# ¤")

    def _place(self, at: int) -> _Place:
        has_total = self._is_whole[at + 1] and bool(_OF.fullmatch(self._gaps[at + 1]))
        # The words on both sides tell "step 5 loss" from "best step 5" and from "step 5 saved".
        before = names.words_of(_DIGITS.sub("", self._gaps[at]))[-2:] or [self._gaps[at].strip()]
        after = names.words_of(_DIGITS.sub("", self._gaps[at + 1 + has_total]))[:1]
        key = " ".join([*before, "#", *after]) if self._is_whole[at] else FRACTION
        return _Place(at, key, names.form_of(self._name(at)), has_total)

    def _take_bar(self, position: int) -> None:
        """Its other numbers only describe it."""
        at = self._text.count("#", 0, position)
        outer = (place for place in self.places if place.at < at and (place.form is Form.EPOCH or place.has_total))
        self.places = [place._replace(key=f"{place.key} {BAR}") for place in outer]
        has_total = self._is_whole[at + 1] and self._gaps[at + 1] == "/"
        form = names.form_of_bar(self._text[:position])
        self.places.append(_Place(at, "epoch bar" if form is Form.EPOCH else BAR, form, has_total))

    def _find_epoch(self) -> _Place | None:
        """By its name, or as the outer of two counts: [3][40/500], [3, 40], or 3/10 before a bar."""
        outer = next((place for place in self.places if place.form is Form.EPOCH and self._is_whole[place.at]), None)
        if outer is None:
            pairs = zip(self.places, self.places[1:], strict=False)
            outer = next((first for first, second in pairs if self._is_outer(first, second)), None)
        if outer is None:
            return None
        epoch = outer._replace(form=Form.EPOCH)
        for position, place in enumerate(self.places):
            if place is outer:
                self.places[position] = epoch
            elif self._nests(outer, place):
                self.places[position] = place._replace(form=max(place.form, Form.BATCH))
        return epoch

    def _is_outer(self, first: _Place, second: _Place) -> bool:
        if first.form:  # as in "iteration 3 step 40/500"
            return first.form is second.form is Form.STEP and second.has_total and not first.has_total
        return self._nests(first, second)

    def _nests(self, outer: _Place, inner: _Place) -> bool:
        if inner.key == BAR:
            return True
        is_next = inner.at == outer.at + 1 + outer.has_total and _NESTED.fullmatch(self._gaps[inner.at])
        is_pair = self._gaps[outer.at].rstrip().endswith("[") and self._gaps[inner.at + 1].startswith("]")
        return bool(is_next and (inner.has_total or (is_pair and self.loss)))
