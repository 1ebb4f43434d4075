"""Reading many records in one call must give what reading them one by one gives."""

import os
import struct
from collections import defaultdict

from hypothesis import given
from hypothesis import strategies as st

from tests.support.messages import Event
from tests.support.records import record
from tfwatchd.formats.tfevents import batches
from tfwatchd.formats.tfevents.events import decode
from tfwatchd.formats.tfevents.records import RecordReader

VALUES = {
    "simple": lambda n: [{"tag": "a", "simple_value": n}],
    "tensor": lambda n: [
        {"tag": "b", "tensor": {"dtype": 1, "tensor_shape": {}, "tensor_content": struct.pack("<f", n)}}
    ],
    "double": lambda n: [{"tag": "c", "tensor": {"dtype": 2, "double_val": [n]}}],
    "vector": lambda n: [
        {"tag": "d", "tensor": {"dtype": 1, "tensor_shape": {"dim": [{"size": 1}]}, "tensor_content": bytes(4)}}
    ],
    "two": lambda n: [{"tag": "a", "simple_value": n}, {"tag": "e", "simple_value": -n}],
    "no tag": lambda n: [{"simple_value": n}],
    "long tag": lambda n: [{"tag": "f" * 300, "simple_value": n}],
    "histogram": lambda n: [{"tag": "g", "histo": {"bucket": [n] * 50}}],
    "image": lambda n: [{"tag": "h", "image": {"encoded_image_string": bytes(20_000)}}],
    "image and scalar": lambda n: [*VALUES["image"](n), {"tag": "i", "simple_value": n}],
    "empty": lambda n: [],
}


@given(
    st.lists(st.tuples(st.sampled_from(list(VALUES)), st.sampled_from([1, 2, 9, 40]), st.integers(-1, 2)), max_size=8)
)
def test_any_mix_of_records_gives_the_same_scalars(stretches):
    events = [(kind, step * at) for kind, count, step in stretches for at in range(count)]
    records = [
        Event(wall_time=at, step=step, summary={"value": VALUES[kind](at)}).SerializeToString()
        for at, (kind, step) in enumerate(events)
    ]
    expected, found, count = defaultdict(list), defaultdict(list), 0
    for event in map(decode, records):
        for tag, value in event.scalars:
            expected[tag.decode()].append((event.wall_time, event.step, value))

    with open(os.memfd_create("log"), "wb", buffering=0) as file:
        size = file.write(b"".join(map(record, records)))
        for batch in batches.read(RecordReader(), file.fileno(), size, 1 << 30):
            count += batch.events
            for tag, column in batch.scalars.items():
                found[tag] += zip(*column, strict=True)

    assert (found, count) == (expected, len(records))
