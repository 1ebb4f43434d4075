"""Event files made by hand, for what no writer does on request."""

import os
import struct
import time

from tests.support.messages import Event
from tfwatchd.formats.tfevents.records import checksum


def record(data):
    length = struct.pack("<Q", len(data))
    return length + struct.pack("<I", checksum(length)) + data + struct.pack("<I", checksum(data))


def scalars(step, wall_time=None, **values):
    summary = {"value": [{"tag": tag, "simple_value": value} for tag, value in values.items()]}
    return record(Event(wall_time=wall_time or time.time(), step=step, summary=summary).SerializeToString())


def append(folder, *records, name="events.out.tfevents.1700000000.elsewhere"):
    os.makedirs(folder, exist_ok=True)
    path = os.path.join(folder, name)
    with open(path, "ab") as file:
        file.write(b"".join(records))
    return path
