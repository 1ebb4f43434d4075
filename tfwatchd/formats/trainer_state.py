"""Hugging Face's trainer_state.json as a progress format: the rows of its log_history.

The document can be large or half-written, so rows are found by their indentation, and parsed one at a time.
"""

from collections.abc import Iterator

from tfwatchd.formats import cells
from tfwatchd.formats.format import Batch, Options, Reader, max_steps_in
from tfwatchd.formats.lines import TextReader
from tfwatchd.formats.rows import Rows

NAME = "trainer_state"
MAX_ROW_BYTES = 256 << 10
_BEGINNING = b'{\n  "'
# No other object of the document opens on a line of its own at this depth.
_ROW_OPENS = b"\n    {"
_ROW_CLOSES = b"\n    }"


def matches(name: str) -> bool:
    return name == "trainer_state.json"


def run_of(path: str, root: str) -> tuple[str, str]:
    """Each checkpoint has a copy, so its folder names no run."""
    return "", ""


class StateReader(TextReader):
    attach_bytes = 16 << 10
    budget_bytes = 64 << 10
    max_lag_bytes = budget_bytes

    def __init__(self) -> None:
        self._pending = b""
        self._beginning = b""
        self._rows = Rows()

    def restart(self, fd: int, start: int) -> None:
        self._pending = b""
        self._beginning = _BEGINNING if self.offset else b""
        self._rows = Rows()
        self.problem = ""

    def parse(self, data: bytes) -> Iterator[Batch]:
        data = data.replace(b"\r", b"")
        self._beginning += data[: len(_BEGINNING) - len(self._beginning)]
        if not _BEGINNING.startswith(self._beginning):
            self.problem = "not as Hugging Face's Trainer writes it: JSON indented by two spaces"
            return
        *closed, rest = (self._pending + data).split(_ROW_CLOSES)
        self._pending = rest[-2 * MAX_ROW_BYTES :]
        for text in closed:
            _, opened, body = text[-MAX_ROW_BYTES:].rpartition(_ROW_OPENS)
            if opened:
                row = cells.json_row(f"{{{body.decode(errors='replace')}}}")
                if not (row and self._rows.add(*row, len(body))):
                    self._rows.add_damaged()
        for batch in self._rows.take():
            batch.total_steps = max_steps_in(rest)
            yield batch


def reader(options: Options) -> Reader:
    return StateReader()
