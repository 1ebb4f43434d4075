"""Frameworks run in child processes, which keeps them out of every other test's memory."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from tensorboard.compat.proto import config_pb2, event_pb2, graph_pb2

from tests.support import messages
from tests.support.rig import get

HERE = Path(__file__).parents[1] / "formats" / "tfevents"
EXPECTED_TAGS = {
    "tf1": {"loss", "global_step/sec", "shuffle_batch/fraction_over_5_of_15_full"},
    "tf2": {"损失", "float64", "float16", "bfloat16", "int32", "int64"},
    "keras": {"batch_loss", "epoch_loss", "evaluation_loss_vs_iterations"},
    "pytorch": {"Loss/train", "new style", "double", "pair"},
    "tensorboardx": {"time_metrics/data_loading___"},
    "pytorch_lightning": {"train_loss", "epoch", "hp_metric"},
    "hugging_face": {"train/loss", "train/grad_norm", "train/learning_rate"},
}


def test_we_read_what_tensorflow_reads_from_each_writer_and_finished_runs_raise_nothing(rig):
    assert rig.spawn("writers", [sys.executable, HERE / "write_samples.py", rig.logs]).wait(300) == 0, rig.output(
        "writers"
    )

    compared = subprocess.run(
        [sys.executable, HERE / "compare.py", rig.logs], capture_output=True, text=True, check=False
    )

    assert compared.returncode == 0, compared.stdout + compared.stderr
    report = json.loads(compared.stdout)
    for writer, tags in EXPECTED_TAGS.items():
        assert tags <= {tag for path, each in report.items() if f"/logs/{writer}/" in path for tag in each["tags"]}

    rig.start_daemon()
    events = sum(each["events"] for each in report.values())
    rig.wait(lambda: rig.metric("tfwatchd_events_read_total") == events)
    rig.watch(8)
    assert [rig.run(name)["step"] for name in ("tf2", "keras", "pytorch_lightning/lightning_logs/version_0")] == [
        5,
        12,
        7,
    ]
    assert {"train/epoch_loss", "validation/epoch_loss"} <= rig.run("keras")["scalars"].keys()
    assert {run["state"] for run in rig.status()["runs"]} == {"ended"}
    assert rig.receiver.story == []
    assert b"tfwatchd_damaged_records_total 0.0" in get(f"{rig.url}/metrics")


def on_the_wire(field):
    kind = field.TYPE_INT32 if field.type == field.TYPE_ENUM else field.type
    return field.number, kind, field.is_repeated, field.is_packed, field.has_presence


def assert_same_fields(ours, theirs):
    for field in ours.fields:
        real = theirs.fields_by_name[field.name]
        if theirs.GetOptions().map_entry:
            assert (field.number, field.type) == (real.number, real.type)
        else:
            assert on_the_wire(field) == on_the_wire(real), real.full_name
        if field.message_type:
            assert_same_fields(field.message_type, real.message_type)


@pytest.mark.parametrize("real", [event_pb2.Event, graph_pb2.GraphDef, config_pb2.RunMetadata])
def test_the_messages_that_tests_write_by_hand_are_tensorboards(real):
    assert_same_fields(getattr(messages, real.__name__).DESCRIPTOR, real.DESCRIPTOR)
