"""Event files as a progress format."""

from collections.abc import Iterator

from tfwatchd.formats.format import Batch, Options, Reader
from tfwatchd.formats.tfevents import batches, names
from tfwatchd.formats.tfevents.contents import Contents
from tfwatchd.formats.tfevents.events import Decoded, Holds
from tfwatchd.formats.tfevents.records import LARGE_BYTES, RecordReader

NAME = "events"
ATTACH_BYTES = 1 << 20
MAX_LOOKED_AT = 4096

matches = names.is_event_file
run_of = names.run_of


class EventReader(Reader):
    def __init__(self, options: Options) -> None:
        self._counts = options.counts
        self._records = RecordReader()
        self._contents = Contents(options.counts)

    def attach(self, fd: int, size: int, start: int = 0) -> None:
        self.offset = max(0, size - ATTACH_BYTES) if self.offset else self._first_start(fd, size)
        self._records.seek(self.offset)
        if self.offset:  # the graph comes first in a file
            list(batches.read(RecordReader(), fd, size, LARGE_BYTES, self._note_graph))

    def _note_graph(self, event: Decoded) -> None:
        if event.holds is Holds.GRAPH:
            self._contents.note(event)

    def was_rewritten(self, fd: int) -> bool:
        return self._records.was_rewritten(fd)

    def study(self, fd: int) -> None:
        self._contents.work(fd)
        self.queues = self._contents.queues
        self.slowest_op = self._contents.slowest_op

    def _first_start(self, fd: int, size: int) -> int:
        """The end of a log of images may hold no scalar. Large records are cheap, so then it looks further back."""
        start = max(0, size - ATTACH_BYTES)
        back = ATTACH_BYTES
        while start and back <= self.max_lag_bytes:
            probe = RecordReader()
            events = 0
            probe.seek(earlier := max(0, size - back))
            # In parts, so that the search through the rest of a large record is not made twice.
            while not probe.at_end and events <= MAX_LOOKED_AT:
                at = probe.offset
                for batch in batches.read(probe, fd, size, ATTACH_BYTES):
                    if batch.scalars:
                        return at
                    events += batch.events
            if not probe.at_end:
                break
            start = earlier
            back = 4 * back
        return start

    def read(self, fd: int, size: int, budget_bytes: int) -> Iterator[Batch]:
        records = self._records
        for batch in batches.read(records, fd, size, budget_bytes, self._contents.note):
            self.offset = records.offset
            self.at_end = records.at_end
            self._counts["oversized_records"] += records.oversized
            batch.damaged += records.damaged
            records.oversized = 0
            records.damaged = 0
            yield batch


def reader(options: Options) -> Reader:
    return EventReader(options)
