"""TensorFlow 1 hangs or slows down on a known line. The jobs have their own daemon, which samples few at a time."""

import os
import sys

import pytest

from tests.live.jobs import stuck
from tests.live.jobs.hosts import wait_for_alert, wait_for_pace


@pytest.mark.tf1
def test_tensorflow_1_that_hangs_or_whose_graph_grows(rig):
    rig.start_daemon()
    python = [os.path.abspath(os.environ.get("TF1_PYTHON") or sys.executable)]
    jobs = {case: stuck.start(rig, case, python) for case in ("tf1", "growing_graph")}
    for case in jobs:
        wait_for_pace(rig, case)
    for job in jobs.values():
        job.do(step="stuck")

    hung = wait_for_alert(rig, "tf1")
    slow = wait_for_alert(rig, "growing_graph")

    assert (hung["alertname"], slow["alertname"]) == ("TrainingStalled", "TrainingSlow")
    assert stuck.line_of("tf1") in hung["evidence"]
    assert stuck.line_of("growing_graph") in slow["evidence"]
    assert "create no ops" in slow["advice"].lower()
