"""Cuts a console's bytes into lines and draws of bars, and passes on those that may tell of progress."""

import re
from itertools import accumulate, groupby

from tfwatchd.core.text import OWN_LINE
from tfwatchd.formats.console.progress import Progress
from tfwatchd.formats.lines import Lines

MAX_LINE_BYTES = 2048
# A flood of output must cost the daemon little: so many lines of a tick are looked at, and so many bytes parsed.
MAX_LIVE_LINES = 1000
MAX_LIVE_BYTES = 8 << 10
LINE_COST_BYTES = 64
_BACKSPACES = re.compile(rb"\x08+")
_CHANGING = b"0123456789 .:#=>" + bytes(range(128, 256))
# tqdm ends a bar only when it draws the next, which a hung job never does.
_BAR_END = re.compile(rb" \[\d+:\d\d[<,:][^\]]{0,1000}+\]")
_WORTH_PARSING = re.compile(
    rb"\d ?[/\[\]]|\[\d|step|iter|batch|update|epoch|episode|round|tick|(?:it|itr|ep)\W+\d"
    rb"|loss|cost|norm|train|learn|backward"
)
_ROW = re.compile(rb"(?:[ |]|\x1b\[\d+m)*+\d++[:,]?[ |\t]")
_BINARY = re.compile(rb"[\0-\6\x10-\x1a]")
_OURS = OWN_LINE.encode()
_WIPE = b" " * 20
_CURSOR_UP = b"\x1b[A"


def _ends(lines: list[bytes]) -> list[bytes]:
    """The first may begin an epoch or be the first NaN, and the last two show the stride."""
    return lines[:-2][:1] + lines[-2:]


class Stream:
    def __init__(self, pattern: re.Pattern[str] | None = None) -> None:
        self.progress = Progress(pattern)
        self._pattern = pattern
        self._lines = Lines(MAX_LINE_BYTES)
        self._taken = 0  # bars that were read from the unfinished line

    def restart(self, mid_line: bool) -> None:
        self._lines.restart(mid_line)
        self._taken = 0

    def feed(self, data: bytes, live: bool = False) -> None:
        """If `live`, only the last point of each tag is needed, and the cost is capped."""
        if lines := self._lines.feed(_BACKSPACES.sub(b"\r", data)):
            taken = self._taken
            self._taken = 0
            self._read_line(lines[0], taken)
            wanted = [line for line in lines[1:][-MAX_LIVE_LINES * live :] if line and self._is_wanted(line)]
            if live:
                wanted = self._latest(wanted)
            for line in wanted:
                self._read_line(line, 0)
        self._taken, _ = self._read_bars(self._lines.pending, self._taken)

    def _latest(self, lines: list[bytes]) -> list[bytes]:
        """Of lines in a row that differ only in their numbers, the last say it all."""
        lead = self.progress.lead
        # Unless we have yet to find the counter, or must see it begin anew to count its epochs.
        if lead and not lead.may_end_within(len(lines)):
            groups = groupby(lines, lambda line: line.translate(None, _CHANGING))
            lines = [line for _, group in groups for line in _ends(list(group))]
        room = accumulate(len(line) + LINE_COST_BYTES for line in reversed(lines))
        return lines[len(lines) - sum(used <= MAX_LIVE_BYTES for used in room) :]

    def _is_wanted(self, line: bytes) -> bool:
        if _BINARY.search(line) or _OURS in line:
            return False
        return bool(self._pattern or line.startswith(_WIPE) or _ROW.match(line) or _WORTH_PARSING.search(line.lower()))

    def _read_line(self, line: bytes, taken: int) -> None:
        _, rest = self._read_bars(line, taken)
        if line.startswith(_WIPE) and not line.removesuffix(_CURSOR_UP).strip():
            self.progress.wipe()
        elif rest and self._is_wanted(rest):
            self.progress.read(rest.decode(errors="replace"))

    def _read_bars(self, line: bytes, taken: int) -> tuple[int, bytes]:
        """Those after the first `taken`. Returns how many the line has, and what follows the last."""
        start = 0
        count = 0
        for count, end in enumerate(_BAR_END.finditer(line), 1):
            if count > taken:
                self.progress.read(line[start : end.end()].decode(errors="replace"))
            start = end.end()
        return count, line[start:]
