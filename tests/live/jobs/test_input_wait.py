"""Real loaders keep their jobs waiting for a known share of the time, and samples of the stacks find that share."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.rig import REPOSITORY
from tfwatchd.core.frame.stacks import Profile
from tfwatchd.sources.linux.access import DIRECT
from tfwatchd.sources.stacks import profiles

# Each list is one process. An entry is the kind, the workers, and the seconds that a batch takes.
LOADERS = [
    ["DataLoader 0 0.005", "DataLoader 2 0.1"],
    ["generator 0 0.15", "get_batch 0 0.05"],
    ["tf.data 0 0.02", "tf.data 2 0.1", "keras 0 0.05"],
]


def sample(job, loaders):
    """By loader: its profile, the words for its hottest function, and its true wait."""
    found = {}
    for loader in loaders:
        print(f"{loader} 0.05", file=job.stdin)
        assert job.stdout.readline() == "ready\n"
        workers = [child.pid for child in psutil.Process(job.pid).children() if child.name() == "pt_data_worker"]
        profile, words = profiles.take(Profile("", 0, job.pid), 2, DIRECT.profile_samples, workers)
        print(file=job.stdin)
        found[loader] = profile, words, float(job.stdout.readline())
    return found


def test_the_sampled_input_wait_is_within_ten_points_of_the_truth(rig):
    script = REPOSITORY / "tests" / "trainers" / "input_waits.py"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    jobs = [rig.spawn(f"job{index}", [sys.executable, script], **pipes) for index in range(len(LOADERS))]

    with ThreadPoolExecutor(len(jobs)) as pool:
        found = {loader: seen for sampled in pool.map(sample, jobs, LOADERS) for loader, seen in sampled.items()}

    for loader, (profile, _, truth) in found.items():
        assert profile.input_wait_ratio == pytest.approx(truth, abs=0.1), loader
    for loader, in_workers in (("DataLoader 2 0.1", True), ("generator 0 0.15", False)):
        profile, words, _ = found[loader]
        assert (words.partition(" (")[0], profile.hot_in_workers) == ("in decode", in_workers)


def test_a_slowdowns_alert_names_the_function_in_the_workers(rig, driver):
    rig.start_daemon()
    job = rig.start_trainer("torch_loader", workers=1)
    rig.wait(lambda: rig.metric("tfwatchd_run_input_wait_ratio") is not None or time.sleep(0.5), 120)
    assert rig.metric("tfwatchd_run_input_wait_ratio") < 0.2
    job.do(loader="heavy", loader_seconds=0.2)
    alert = rig.wait_for_alerts(1)
    assert alert["labels"]["alertname"] == "InputStarved"
    assert "% of the time in burn (harness.py:" in alert["annotations"]["evidence"].partition("its workers spend")[2]
    assert rig.metric("tfwatchd_run_input_wait_ratio") == pytest.approx(0.78, abs=0.12)
