"""Frameworks run in child processes, which keeps them out of every other test's memory."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.rig import get

HERE = Path(__file__).parent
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
