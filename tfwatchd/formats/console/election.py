"""Which of a console's counters is the training step: the one that goes with the loss, and of those the finest."""

from dataclasses import dataclass

from tfwatchd.formats.console.counter import Counter
from tfwatchd.formats.console.names import Form

MIN_ADVANCES = 2
MIN_LOSSES = 2
# "Step 3: build the index" is no training, so a printed counter with no loss must go on for longer.
MIN_BARE_ADVANCES = 10


@dataclass(slots=True)
class Tally:
    born: int  # the turn of its first advance
    turn: int = 0  # of its last
    advances: int = 0
    losses: int = 0  # the lines with a loss that followed an advance
    has_own_loss: bool = False
    has_led: bool = False


class Election:
    """Among the bars of one console, or among its printed counts."""

    def __init__(self) -> None:
        self.lead: Counter | None = None
        self.tallies: dict[Counter, Tally] = {}
        self._moved: set[Counter] = set()  # since the last loss
        self._turn = 0

    def losses_of(self, counter: Counter) -> int:
        return self.tallies[counter].losses if counter in self.tallies else 0

    def advance(self, counter: Counter, has_loss: bool) -> None:
        self._turn += 1
        tally = self.tallies.get(counter) or self.tallies.setdefault(counter, Tally(self._turn))
        tally.turn = self._turn
        tally.advances += 1
        tally.has_own_loss |= has_loss
        self._moved.add(counter)

    def note_loss(self) -> None:
        for counter in self._moved & self.tallies.keys():
            self.tallies[counter].losses += 1
        self._moved.clear()

    def go_back(self, counter: Counter) -> None:
        """A number that rises and falls at random must gather no weight. If the lead goes back, so does the job."""
        for fallen in self.tallies if counter is self.lead else self.tallies.keys() & {counter}:
            self.tallies[fallen].advances = 0
            self.tallies[fallen].losses = 0

    def challenge(self, counter: Counter) -> bool:
        """Whether it takes the lead."""
        lead = self.lead
        if counter is lead or not self._is_believable(counter):
            return False
        if lead and self._succeeds(counter, lead):
            self.tallies = {lead: self.tallies[lead], counter: self.tallies[counter]}
        elif lead and not self._beats(counter, lead):
            return False
        self.lead = counter
        self.tallies[counter].has_led = True
        return True

    def _is_believable(self, counter: Counter) -> bool:
        tally = self.tallies[counter]
        if tally.advances < MIN_ADVANCES:
            return False
        if counter.is_bar:
            return counter.form > Form.PLAIN or tally.losses >= MIN_LOSSES
        if counter.form is Form.PLAIN:
            is_even = 2 * counter.even_advances >= counter.advances
            return is_even and tally.losses >= MIN_LOSSES and (tally.has_own_loss or bool(counter.last.total))
        if tally.losses >= MIN_LOSSES or counter.epoch or counter.form in (Form.EPOCH, Form.OWN):
            return True
        return counter.form >= Form.STEP and tally.advances >= MIN_BARE_ADVANCES

    def _succeeds(self, counter: Counter, lead: Counter) -> bool:
        """It began after the lead's last step: as a second run, or as the training after its preparation."""
        mine = self.tallies[counter]
        theirs = self.tallies[lead]
        if mine.born < theirs.turn or lead.form is Form.OWN:
            return False
        if mine.losses >= MIN_LOSSES:
            return True
        return theirs.losses < MIN_LOSSES and lead.is_complete and not lead.length and counter.form >= lead.form

    def _beats(self, counter: Counter, lead: Counter) -> bool:
        mine = self.tallies[counter]
        theirs = self.tallies[lead]
        if Form.OWN in (counter.form, lead.form):
            return counter.form is Form.OWN
        fewer, more = sorted((mine.losses, theirs.losses))
        if more > 2 * fewer + 1:
            return mine.losses > theirs.losses
        if counter.form != lead.form:
            return counter.form > lead.form and 2 * mine.advances >= theirs.advances
        if _encloses(lead, counter):
            return False
        # One that has led before needs no margin, so an evaluation cannot keep the lead from a longer training.
        return mine.advances > (1 if mine.has_led else 2) * theirs.advances


def _encloses(outer: Counter, inner: Counter) -> bool:
    """The inner one runs between some of the outer's steps, as an evaluation does. Within each, it is the finer."""
    runs = inner.step // (inner.length or inner.last.total or inner.step or 1) + 1
    return bool(outer.last.total) and not (outer.length or outer.is_complete) and outer.step > 2 * runs
