"""The daemon's memory and CPU on no settings, beside nvitop-exporter at the same interval."""

import contextlib
import time

from tests.bench import measure
from tests.bench.measure import MIB, verdict
from tests.support.rig import REPOSITORY, free_port, get
from tfwatchd.daemon.settings import Settings

SECONDS = 180
# The baselines and the windows of the rules are full by then.
WARM_UP_SECONDS = 90


def start_peer(rig):
    port = free_port()
    flags = ["--hostname", "host", "--port", str(port), "--interval", str(Settings.interval)]
    process = rig.spawn("peer", [REPOSITORY / "build/peer/bin/nvitop-exporter", *flags])

    def answers():
        with contextlib.suppress(OSError):
            return b"process_gpu_memory" in get(f"http://127.0.0.1:{port}/metrics")

    rig.wait(lambda: answers() or time.sleep(1), 120)
    return {process.pid: f"http://127.0.0.1:{port}"}


def start_jobs(rig, count):
    for gpu in range(count):
        rig.start_trainer("torch_loader", f"run{gpu}", gpu=gpu, workers=8, step_seconds=0.2)


def compare(name, count, start):
    with measure.rig(gpus=count) as rig:
        rig.start_daemon(settings="", discover=True)
        start(rig)
        rig.wait(lambda: sum(bool(run["step"]) for run in rig.status()["runs"]) == count or time.sleep(3), 300)
        peer = start_peer(rig)
        time.sleep(WARM_UP_SECONDS)
        ours, theirs = measure.footprints({rig.daemon.pid: rig.url, **peer}, SECONDS)
        assert [run["state"] for run in rig.status()["runs"]] == ["running"] * count
    print(f"{name}: tfwatchd {ours}; nvitop-exporter {theirs}")
    return ours, theirs


def main():
    ours, theirs = compare("8 GPUs, 8 PyTorch jobs of 9 processes", 8, lambda rig: start_jobs(rig, 8))
    yield verdict("memory, in MiB", ours.pss_bytes / MIB, 60)
    yield verdict("memory, to the peer's", ours.pss_bytes / theirs.pss_bytes, 1.25)
    yield verdict("CPU, to the peer's", ours.core_ratio / theirs.core_ratio, 1.25)
    ours, _ = compare("1 GPU, 1 TensorFlow job", 1, lambda rig: rig.start_trainer("tf_data_loop"))
    yield verdict("CPU, in percent of a core", 100 * ours.core_ratio, 1)
