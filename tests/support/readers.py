"""Reads bytes through a progress format's reader, as a file that grows."""

import os
from dataclasses import dataclass, field

from tfwatchd.formats.format import Options, Reader


@dataclass
class Read:
    reader: Reader
    batches: list = field(default_factory=list)

    def points(self, tag):
        columns = [batch.scalars[tag] for batch in self.batches if tag in batch.scalars]
        return [point for column in columns for point in zip(*column, strict=True)]

    def values(self, tag):
        """As text, so that NaN equals NaN."""
        return " ".join(f"{step}:{value:g}" for _, step, value in self.points(tag))

    @property
    def tags(self):
        return {tag for batch in self.batches for tag in batch.scalars}

    @property
    def others(self):
        return [each[:2] for batch in self.batches for each in batch.others]

    @property
    def damaged(self):
        return sum(batch.damaged for batch in self.batches)

    @property
    def everything(self):
        return repr(([(tag, self.points(tag)) for tag in sorted(self.tags)], self.others, self.damaged))


def read(log_format, data, cuts=(), attach_at=None, options=None):
    """The file grows to each of `cuts`, and then to its end. With `attach_at`, it is first seen at that size."""
    data = data.encode() if isinstance(data, str) else data
    found = Read(reader := log_format.reader(options or Options()))
    with open(os.memfd_create("log"), "wb", buffering=0) as file:
        if attach_at is not None:
            reader.attach(file.fileno(), file.write(data[:attach_at]))
        for size in sorted([*(cut % (len(data) + 1) for cut in cuts), len(data)]):
            file.write(data[file.tell() : size])
            assert not reader.was_rewritten(file.fileno())
            found.batches += reader.read(file.fileno(), file.tell(), 1 << 30)
        assert reader.at_end and reader.offset == len(data)
    found.batches += reader.finish()
    return found
