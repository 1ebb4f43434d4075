"""CSV and JSON lines as a progress format. The content tells which of them a file is, and whether it is a run."""

import os
import re
import zlib
from collections.abc import Iterator

from tfwatchd.formats import cells
from tfwatchd.formats.format import Batch, Options, Reader
from tfwatchd.formats.lines import Lines, TextReader
from tfwatchd.formats.rows import NO_STEP_COLUMN, Rows

NAME = "table"
MAX_LINE_BYTES = 256 << 10
# A log may begin with a title or its settings, but must show a step and a metric this early.
HEAD_LINES = 500
HEAD_BYTES = 512 << 10
_HEAD_CHUNK_BYTES = 8 << 10
# Of what a live file gains in a tick, only this much at its end is parsed.
_TICK_LINES = 400
_TICK_CELLS = 20_000
_MAX_FIRST_LINES = 5  # a title, the header and a row
_WELL_KNOWN = re.compile(
    r"(metrics|results|summary)\.csv|trainer_log\.jsonl|scalars\.json|[^.].*\.global_rank_\d+\..+\.jsonl"
)


def matches(name: str) -> bool:
    return bool(_WELL_KNOWN.fullmatch(name))


def may_be(name: str) -> bool:
    """Whether a file that a job writes is worth a try."""
    return name == "scalars.json" or (name.lower().endswith((".csv", ".tsv", ".jsonl", ".ndjson")) and name[0] != ".")


def looks_like(head: bytes) -> bool:
    """By a file's first bytes, which must hold a whole row. A console log with a row among its lines is no table."""
    trial = TableReader()
    batches = list(trial.parse(head))
    return trial.is_log and trial.head_lines + sum(batch.damaged for batch in batches) <= _MAX_FIRST_LINES


def run_of(path: str, root: str) -> tuple[str, str]:
    return os.path.dirname(path), ""


class TableReader(TextReader):
    # Text is slow to parse, and only the newest rows of a flood matter.
    attach_bytes = 16 << 10
    budget_bytes = 64 << 10
    max_lag_bytes = budget_bytes

    def __init__(self) -> None:
        self._is_live = False
        self._forget()

    def _forget(self) -> None:
        self.is_log = False
        self.problem = ""
        # The head is what it took to judge the file.
        self.head_lines = 0
        self._head_bytes = 0
        self._head_crc = 0
        self._header: cells.Header | None = None
        self._lines = Lines(MAX_LINE_BYTES)
        self._rows = Rows()

    @property
    def _is_judged(self) -> bool:
        return self.is_log or self.head_lines >= HEAD_LINES or self._head_bytes >= HEAD_BYTES

    @property
    def _is_refused(self) -> bool:
        return self._is_judged and not self.is_log

    def _head_changed(self, fd: int) -> bool:
        return zlib.crc32(os.pread(fd, self._head_bytes, 0)) != self._head_crc

    def was_rewritten(self, fd: int) -> bool:
        # Lightning moves its columns, and the bytes at our position can be the same by chance.
        return self._head_changed(fd) or (not self._is_refused and super().was_rewritten(fd))

    def restart(self, fd: int, start: int) -> None:
        self._is_live = True
        if not self.offset or not self._is_judged or self._head_changed(fd):
            self._forget()
        while self.offset and not self._is_judged:
            if not (data := os.pread(fd, _HEAD_CHUNK_BYTES, self._head_bytes)):
                self.offset = self._head_bytes  # the header may be half-written, so go on from here
                return
            list(self.parse(data))
        self._lines.restart(mid_line=self.offset > start)

    def read(self, fd: int, size: int, budget_bytes: int) -> Iterator[Batch]:
        while not self._is_refused and budget_bytes > 0:
            part = budget_bytes if self.is_log else min(budget_bytes, _HEAD_CHUNK_BYTES)
            yield from super().read(fd, size, part)
            budget_bytes = 0 if self.at_end else budget_bytes - part
        if self._is_refused:
            self.offset = size
            self.at_end = True

    def finish(self) -> Iterator[Batch]:
        yield from self._parse_lines(b"\n")
        if not (self.is_log or self.problem):
            self._object("it has no rows")

    def parse(self, data: bytes) -> Iterator[Batch]:
        if not self.is_log:
            self._head_bytes += len(data)
            self._head_crc = zlib.crc32(data, self._head_crc)
        yield from self._parse_lines(data)
        if self._is_refused and not self.problem:
            self._object("it has no whole row near its start")

    def _parse_lines(self, data: bytes) -> list[Batch]:
        lines = list(filter(None, self._lines.feed(data)))
        if self._is_live and self.is_log:
            width = self._header.columns.count if self._header else 1
            lines = lines[-min(_TICK_LINES, 1 + _TICK_CELLS // width) :]
        for raw in lines:
            line = raw.decode(errors="replace").lstrip("\ufeff").strip(" ")
            if not line.strip(",; \t"):
                continue
            if self.is_log:
                self._add(line, len(raw))
            elif self.head_lines < HEAD_LINES:
                self.head_lines += 1
                self._judge(line, len(raw))
        return self._rows.take()

    def _row(self, line: str, size: int) -> cells.Row | None:
        if size >= MAX_LINE_BYTES:
            return None
        return self._header.row(line) if self._header else cells.json_row(line)

    def _add(self, line: str, size: int) -> None:
        row = self._row(line, size)
        if row and (self._rows.add(*row, size) or not self._header):
            return
        # A resumed run may write its header again.
        if self._header and (header := cells.header(line, self._header.separator)):
            self._header = header
        else:
            self._rows.add_damaged()

    def _judge(self, line: str, size: int) -> None:
        is_json = line.lstrip().startswith(("{", "["))
        if is_json:
            self._header = None
        row = self._row(line, size)
        if row and not (objection := row.columns.objection(row.cells)):
            self.is_log = True
            self.problem = ""
            self._add(line, size)
        elif "\0" in line:
            self._object("it is not UTF-8 text; save it as UTF-8")
        elif line in ("[", "{"):
            self._object("it is one JSON document, not a JSON object on each line")
            self.head_lines = HEAD_LINES
        elif not is_json and not (row and row.columns.counters(row.cells)) and (header := cells.header(line)):
            self._header = header
            self.problem = ""
        elif row:
            self._object(objection)
        elif self._header:
            self._object("its rows have more cells than its header")
        elif is_json:
            self._rows.add_damaged()
            self._object(f"its lines are not whole JSON objects of under {MAX_LINE_BYTES >> 10} KiB")
        elif not self.problem:
            self._object(NO_STEP_COLUMN)

    def _object(self, objection: str) -> None:
        self.problem = f"not a training log: {objection}"


def reader(options: Options) -> Reader:
    return TableReader()
