"""Turns a console's bytes into points."""

import math
import re
from itertools import accumulate, groupby

from tfwatchd.core.text import OWN_LINE
from tfwatchd.formats import tags
from tfwatchd.formats.console import grammar
from tfwatchd.formats.console.columns import Columns
from tfwatchd.formats.console.counters import MAX_COUNTERS, Counter, Election
from tfwatchd.formats.console.grammar import Evidence, Line
from tfwatchd.formats.format import NO_STEP, Batch
from tfwatchd.formats.lines import Lines

MAX_LINE_BYTES = 2048
# A flood of output must cost the daemon little: so many lines of a tick are looked at, and so many bytes parsed.
MAX_LIVE_LINES = 1000
MAX_LIVE_BYTES = 8 << 10
LINE_COST_BYTES = 64
_BACKSPACES = re.compile(rb"\x08+")
_CHANGING = b"0123456789 .:#=>" + bytes(range(128, 256))
# tqdm ends a bar only when it draws the next, which a hung job never does.
_BAR_END = re.compile(rb" \[\d+:\d\d[<,:][^\]]{0,1000}+\](?:\x1b\[A)*")
_WORTH_PARSING = re.compile(rb"\d ?[/\[\]]|\[\d|step|iter|batch|update|epoch|loss|norm|train")
_ROW = re.compile(rb"(?:[ |]|\x1b\[\d+m)*+\d++[ |\t]{2}")
_BINARY = re.compile(rb"[\0-\6\x10-\x1a]")
_NOT_FINITE = re.compile(rb"\b(nan|inf)\b", re.IGNORECASE)
_OURS = OWN_LINE.encode()
_WIPE = b" " * 20
_CURSOR_UP = b"\x1b[A"


def _ends(lines: list[bytes], kept: int) -> list[bytes]:
    """The last few, and the first if it may be the first NaN."""
    return lines[:-kept][: bool(_NOT_FINITE.search(lines[0]))] + lines[-kept:]


class Stream:
    def __init__(self, pattern: re.Pattern[str] | None = None) -> None:
        self.first_epoch: int | None = None
        self.columns = Columns()
        self._pattern = pattern
        self._lines = Lines(MAX_LINE_BYTES)
        self._taken = 0  # bars that were read from the unfinished line
        self._elections = {tags.BAR: Election(), tags.LINE: Election()}
        self._told: dict[str, tuple[int, int, bool]] = {}  # the last point of each
        self._last: Counter | None = None  # that a bar was drawn for
        self._header = Line()  # Keras names the epoch on a line of its own
        self._has_loss = False
        self._work: dict[int | None, int] = {}  # the last number, by total
        self._work_done = 0
        self._is_at_work = False  # a bar that came after the last step is not full yet
        self._batches = [Batch(dated=False)]  # a new one begins with each new axis

    @property
    def lead(self) -> Counter | None:
        """Of a bar and a printed counter, the one that looks more like training."""
        return max(self._leads, key=lambda lead: (lead.evidence, lead.advances), default=None)

    def restart(self, mid_line: bool) -> None:
        self._lines.restart(mid_line)
        self._taken = 0

    def feed(self, data: bytes, live: bool = False) -> None:
        """If `live`, only the last point of each tag is needed, and the cost is capped."""
        if lines := self._lines.feed(_BACKSPACES.sub(b"\r", data)):
            taken = self._taken
            self._taken = 0
            self._pieces(lines[0], taken, whole=True)
            wanted = [line for line in lines[1:][-MAX_LIVE_LINES * live :] if line and self._is_wanted(line)]
            if live:
                wanted = self._latest(wanted)
            for line in wanted:
                self._pieces(line, 0, whole=True)
        self._taken = self._pieces(self._lines.pending, self._taken, whole=False)

    def _latest(self, lines: list[bytes]) -> list[bytes]:
        """Of lines in a row that differ only in their numbers, the last says it all."""
        leads = self._leads
        # Unless we have yet to find the counter, or must count its epochs ourselves.
        if leads and not any(lead.has_wrapped and lead.last.epoch is None for lead in leads):
            kept = 2 if self._elections[tags.LINE].lead else 1  # two show a printed counter's stride
            groups = groupby(lines, lambda line: line.translate(None, _CHANGING))
            lines = [line for _, group in groups for line in _ends(list(group), kept)]
        room = accumulate(len(line) + LINE_COST_BYTES for line in reversed(lines))
        return lines[len(lines) - sum(used <= MAX_LIVE_BYTES for used in room) :]

    def take(self) -> list[Batch]:
        batches = self._batches
        self._batches = [Batch(dated=False)]
        return batches

    @property
    def finished_counter(self) -> Counter | None:
        """The likeliest counter of training steps, if it has made its last.

        Of two that are as likely, one with more to come decides. `lead` must not change so when a bar fills.
        """
        lead = max(self._leads, key=lambda counter: (counter.evidence, counter.is_due(self._has_loss)), default=None)
        return lead if lead and not lead.is_due(self._has_loss) else None

    @property
    def _leads(self) -> list[Counter]:
        return [election.lead for election in self._elections.values() if election.lead]

    @property
    def _batch(self) -> Batch:
        return self._batches[-1]

    def _is_wanted(self, line: bytes) -> bool:
        if _BINARY.search(line) or _OURS in line:
            return False
        return bool(self._pattern or line.startswith(_WIPE) or _ROW.match(line) or _WORTH_PARSING.search(line.lower()))

    def _pieces(self, line: bytes, taken: int, whole: bool) -> int:
        start = 0
        count = 0
        for count, end in enumerate(_BAR_END.finditer(line), 1):
            if count > taken:
                self.line(line[start : end.end()].decode(errors="replace"))
            # A nested bar ends by moving the cursor back up.
            if self._last and end[0].endswith(_CURSOR_UP) and count >= taken:
                self._last.nested = True
            start = end.end()
        if whole and line.startswith(_WIPE) and not line.removesuffix(_CURSOR_UP).strip():
            self._elections[tags.BAR].wipe()
            self._is_at_work = False
            self._tell(tags.BAR)
        elif whole and line[start:] and self._is_wanted(line[start:]):
            self.line(line[start:].decode(errors="replace"))
        return count

    def line(self, text: str, nested: bool = False) -> None:
        is_custom = self._pattern and self._pattern.search(text)
        texts = (text,) if is_custom else self.columns.reword(text)
        for reworded in texts:
            self._read(reworded, nested)

    def _read(self, text: str, nested: bool) -> None:
        line = grammar.parse(text, self._pattern)
        self._last = None
        self._has_loss |= line.evidence is Evidence.LOSS
        is_news = True
        counter = None
        if line.kind and line.is_work:
            is_news = self._note_work(line)
        elif line.kind:
            counter, is_news = self._count(line, nested)
        elif line.epoch is not None:
            self._header = line._replace(epochs=line.epochs or self._header.epochs)
            self._note_epoch(line)
        elif line.says_finished:
            for tag, election in self._elections.items():
                if election.lead:
                    election.lead.told_finished = True
                    self._tell(tag)
        self._note_more_epochs(line)
        if is_news and line.values:
            leads = self._leads
            lead = counter if counter in leads else next(iter(leads), None)
            for tag, value in line.values:
                self._add(tag, lead, value)

    def _add(self, tag: str, at: Counter | None, value: float) -> None:
        self._batch.add(tag, at.seconds if at else math.nan, at.step if at else NO_STEP, value)
        if at and at.last.kind == grammar.EPOCH:
            self._batch.by_epoch.add(tag)

    def _count(self, line: Line, nested: bool) -> tuple[Counter, bool]:
        if line.epoch is None and line.kind != grammar.EPOCH:
            line = line._replace(epoch=self._header.epoch, epochs=self._header.epochs)
        self._note_epoch(line)
        tag = tags.BAR if line.kind == grammar.BAR else tags.LINE
        first_epoch = self.first_epoch if self.first_epoch is not None else int(line.epochs is not None)
        counter, advanced = self._elections[tag].count(line, nested, first_epoch)
        self._last = counter if tag == tags.BAR else None
        if counter is self._elections[tag].lead:
            self._is_at_work &= not advanced
            self._tell(tag)
        elif advanced:
            self._note_work(line)
        return counter, advanced or not counter.advances

    def _note_epoch(self, line: Line) -> None:
        if self.first_epoch is None and line.epoch in (0, 1):
            self.first_epoch = line.epoch

    def _note_more_epochs(self, line: Line) -> None:
        """A bar with no epoch of its own may be followed by a line such as "Epoch 1/10: loss 0.2"."""
        lead = self._elections[tags.BAR].lead
        epoch, epochs = (line.number, line.total) if line.kind == grammar.EPOCH else (line.epoch, line.epochs)
        if lead and lead.last.epoch is None and epoch is not None and epochs:
            lead.told_of_more = epoch + 1 < epochs  # they may count from 0
            self._tell(tags.BAR)

    def _note_work(self, line: Line) -> bool:
        if line.kind == grammar.BAR:
            self._is_at_work = line.number < (line.total or 0)
            self._tell(tags.BAR)
        before = self._work.pop(line.total, None)
        self._work = dict([*self._work.items(), (line.total, line.number)][-MAX_COUNTERS:])
        if before != line.number:
            self._work_done += 1
            self._batch.add(tags.WORK, math.nan, self._work_done, 1)
        return before != line.number

    def _tell(self, tag: str) -> None:
        if (lead := self._elections[tag].lead) is None:
            return
        is_due = lead.is_due(self._has_loss) or (self._is_at_work and not lead.told_finished)
        point = (lead.axis, lead.step, is_due)
        if point != self._told.get(tag):
            if self._batch.axes.get(tag, lead.axis) != lead.axis:
                self._batches.append(Batch(dated=False))
            self._told[tag] = point
            self._batch.axes[tag] = lead.axis
            self._batch.events += 1
            self._add(tag, lead, float(point[2]))
