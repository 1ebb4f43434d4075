"""Event files of each real writer, held against what TensorFlow's own reader found in them."""

import json
from collections import defaultdict

from tfwatchd.formats.tfevents import batches
from tfwatchd.formats.tfevents.records import RecordReader

EXPECTED_TAGS = {
    "tf1": {"loss", "global_step/sec", "shuffle_batch/fraction_over_5_of_15_full"},
    "tf2": {"损失", "float64", "float16", "bfloat16", "int32", "int64"},
    "keras": {"batch_loss", "epoch_loss", "evaluation_loss_vs_iterations"},
    "pytorch": {"Loss/train", "new style", "double", "pair"},
    "tensorboardx": {"time_metrics/data_loading___"},
    "pytorch_lightning": {"train_loss", "epoch", "hp_metric"},
    "hugging_face": {"train/loss", "train/grad_norm", "train/learning_rate"},
}


def ours(path):
    events = 0
    scalars = defaultdict(list)
    with path.open("rb") as file:
        for batch in batches.read(RecordReader(), file.fileno(), path.stat().st_size, 1 << 60):
            events += batch.events
            for tag, (wall_times, steps, values) in batch.scalars.items():
                scalars[tag] += map(list, zip(wall_times, steps, map(repr, values), strict=True))
    return {"events": events, "scalars": scalars}


def test_we_read_what_tensorflow_reads_from_each_writer(real_logs):
    folder = real_logs / "events"

    found = {str(path.relative_to(folder)): ours(path) for path in folder.rglob("*tfevents*")}

    assert found == json.loads((real_logs / "events.json").read_text())
    for writer, tags in EXPECTED_TAGS.items():
        assert tags <= {tag for path in found if path.startswith(f"{writer}/") for tag in found[path]["scalars"]}
