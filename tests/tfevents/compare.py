"""Holds our reader against TensorFlow's own on every event file under the given folders.

Prints a JSON object by file, and exits 1 if any differs.
"""

import json
import sys
from pathlib import Path

import tensorflow as tf

from tfwatchd.tfevents.events import decode
from tfwatchd.tfevents.records import RecordReader


def theirs(path):
    plugins = {}
    for event in tf.compat.v1.train.summary_iterator(str(path)):
        scalars = []
        for value in event.summary.value:
            plugin = plugins.setdefault(value.tag, value.metadata.plugin_data.plugin_name)
            if value.WhichOneof("value") == "simple_value":
                scalars.append((value.tag, repr(value.simple_value)))
            elif value.WhichOneof("value") == "tensor" and plugin in ("scalars", ""):
                array = tf.make_ndarray(value.tensor)
                if array.shape == () and value.tensor.dtype != tf.string.as_datatype_enum:
                    scalars.append((value.tag, repr(float(array))))
        yield event.wall_time, event.step, scalars


def ours(path):
    with path.open("rb") as file:
        for event in map(decode, RecordReader().read(file.fileno(), path.stat().st_size, 1 << 60)):
            yield event.wall_time, event.step, [(tag.decode(), repr(value)) for tag, value in event.scalars]


report = {}
for path in sorted(each for folder in sys.argv[1:] for each in Path(folder).rglob("*tfevents*")):
    expected = list(theirs(path))
    tags = sorted({tag for _, _, scalars in expected for tag, _ in scalars})
    report[str(path)] = {"same": list(ours(path)) == expected, "events": len(expected), "tags": tags}
print(json.dumps(report, indent=1))
sys.exit(not all(each["same"] for each in report.values()))
