"""Which of a console's counters is the training step: the one that goes with the loss, and of those the finest."""

from tfwatchd.formats.console.counter import Counter, Tally
from tfwatchd.formats.console.counters import Counters
from tfwatchd.formats.console.names import Form
from tfwatchd.formats.console.shape import FRACTION

MIN_ADVANCES = 2
MIN_LOSSES = 2
# "Step 3: build the index" is no training, so a printed counter with no loss must go on for longer.
MIN_BARE_ADVANCES = 10


class Election:
    """Among the bars of one console, or among its printed counts."""

    def __init__(self, counters: Counters) -> None:
        self.lead: Counter | None = None
        self._counters = counters
        self._turn = 0

    def note(self, counter: Counter, gain: int) -> None:
        self._turn += 1
        tally = counter.tally
        if gain > 0:
            tally.born = tally.born or self._turn
            tally.turn = self._turn
            tally.advances += 1
        elif counter is self.lead:
            self._start_again(counter, spared=(counter,))
            tally.advances = min(tally.advances, MIN_ADVANCES)
            tally.losses = min(tally.losses, MIN_LOSSES)
        else:
            # A number that rises and falls at random must gather no weight. With its epoch, it is another run.
            counter.tally = Tally(born=0 if counter.epoch else tally.born)

    def challenge(self, counter: Counter) -> None:
        lead = self.lead
        if counter is lead or not _is_believable(counter):
            return
        if lead:
            if not self._deposes(counter, lead):
                return
            lead.tally.is_lead = False
        self.lead = counter
        counter.tally.is_lead = True
        counter.has_led = True

    def _deposes(self, counter: Counter, lead: Counter) -> bool:
        if Form.OWN in (counter.form, lead.form):
            return counter.form is Form.OWN
        if lead.has_own_loss and lead.form is not Form.EPOCH and not counter.has_own_loss:
            return False
        if _succeeds(counter, lead):
            self._start_again(counter, spared=(lead, counter))
            return True
        return _beats(counter, lead)

    def _start_again(self, lead: Counter, spared: tuple[Counter, ...]) -> None:
        for counter in self._counters.all:
            if counter.is_bar == lead.is_bar and counter not in spared:
                counter.tally.advances = 0
                counter.tally.losses = 0


def _is_believable(counter: Counter) -> bool:
    tally = counter.tally
    goes_with_loss = tally.losses >= MIN_LOSSES
    # Where Hugging Face prints a fraction of an epoch, it draws its steps too, though perhaps in another file.
    if tally.advances < MIN_ADVANCES or counter.last.key == FRACTION:
        return False
    if counter.is_bar:
        return counter.form > Form.PLAIN or goes_with_loss
    if counter.form is Form.PLAIN:
        is_even = 2 * counter.even_advances >= counter.advances
        return is_even and goes_with_loss and (counter.has_own_loss or bool(counter.last.total))
    if tally.losses or counter.epoch or counter.form in (Form.EPOCH, Form.OWN):
        return True
    return counter.form >= Form.STEP and tally.advances >= MIN_BARE_ADVANCES


def _succeeds(counter: Counter, lead: Counter) -> bool:
    """It began after the lead's last step: as a second run, or as the training after its preparation."""
    if counter.tally.born < lead.tally.turn:
        return False
    if counter.tally.losses >= MIN_LOSSES:
        return True
    has_ended = bool(counter.epoch and lead.form > Form.BARE) or (lead.is_complete and not lead.length)
    return lead.tally.losses < MIN_LOSSES and has_ended and counter.form >= lead.form


def _beats(counter: Counter, lead: Counter) -> bool:
    mine = counter.tally
    theirs = lead.tally
    if max(mine.losses, theirs.losses) > 2 * min(mine.losses, theirs.losses) + 1:
        return mine.losses > theirs.losses
    if counter.form != lead.form:
        return counter.form > lead.form and 2 * mine.advances >= theirs.advances
    # One that has led before needs no margin, so an evaluation cannot keep the lead from a longer training.
    return not _encloses(lead, counter) and mine.advances > (1 if counter.has_led else 2) * theirs.advances


def _encloses(outer: Counter, inner: Counter) -> bool:
    """The inner one runs between only some of the outer's steps, as an evaluation does."""
    return (
        bool(outer.last.total) and not (outer.length or outer.is_complete) and outer.step > 2 * (1 + inner.epochs_done)
    )


def likelier(bar: Counter, printed: Counter) -> Counter:
    """To be the training step. If they agree, the bar is drawn more often, and has a clock."""
    if printed.form is Form.OWN:
        return printed
    if abs(bar.step - printed.step) <= 0.1 * bar.step:
        return bar
    if printed.form is Form.EPOCH or printed.step <= bar.epochs_done + 1:
        goes_with_loss = bar.has_own_loss or 2 * bar.tally.losses >= max(1, printed.tally.losses)
        return bar if goes_with_loss or bar.form > Form.BARE else printed
    is_weak = not bar.has_led or (bar.form is Form.BARE and not bar.tally.losses)
    return printed if is_weak or 2 * printed.tally.losses > bar.tally.losses else bar


def longest(counters: list[Counter]) -> Counter | None:
    """With no loss to go by, the training is the last bar that took long. W&B keeps only a bar's last draw."""
    bars = [counter for counter in counters if counter.is_bar and counter.form and counter.clock.seconds > 0]
    most_seconds = max((bar.clock.seconds for bar in bars), default=0)
    return next((bar for bar in reversed(bars) if bar.last.number and 4 * bar.clock.seconds >= most_seconds), None)
