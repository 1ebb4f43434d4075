"""Holds our reader against TensorFlow's own on every event file under the given folders.

Prints a JSON object by file, and exits 1 if any differs.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import tensorflow as tf

from tfwatchd.formats.tfevents import batches
from tfwatchd.formats.tfevents.records import RecordReader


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
    events, found = 0, defaultdict(list)
    with path.open("rb") as file:
        for batch in batches.read(RecordReader(), file.fileno(), path.stat().st_size, 1 << 60):
            events += batch.events
            for tag, (wall_times, steps, values) in batch.scalars.items():
                found[tag.decode()] += zip(wall_times, steps, map(repr, values), strict=True)
    return events, found


report = {}
for path in sorted(each for folder in sys.argv[1:] for each in Path(folder).rglob("*tfevents*")):
    events, expected = list(theirs(path)), defaultdict(list)
    for wall_time, step, scalars in events:
        for tag, value in scalars:
            expected[tag].append((wall_time, step, value))
    report[str(path)] = {"same": ours(path) == (len(events), expected), "events": len(events), "tags": sorted(expected)}
print(json.dumps(report, indent=1))
sys.exit(not all(each["same"] for each in report.values()))
