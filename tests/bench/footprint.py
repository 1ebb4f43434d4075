"""The daemon's memory and CPU on no settings, beside one TensorFlow job, a stand-in GPU and a scrape every 15 s."""

import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.support import nvml
from tests.support.rig import Rig, get
from tfwatchd.sources import processes

SECONDS, SCRAPE_SECONDS = 120, 15
MAX_MIB, MAX_CORE_RATIO = 60, 0.01


def measure(rig):
    rig.environment |= nvml.Driver(nvml.build(rig.folder), rig.folder / "driver").environment
    rig.start_daemon(settings="", discover=True)
    rig.start_trainer("tf_data_loop")
    rig.wait_for_baseline()
    daemon = psutil.Process(rig.daemon.pid)
    family = [daemon, *daemon.children()]

    def cpu_seconds():
        return sum(processes.cpu_seconds(processes.read_stat(each.pid)) for each in family)

    before, started, pss, rss = cpu_seconds(), time.monotonic(), 0, 0
    for _ in range(SECONDS // SCRAPE_SECONDS):
        time.sleep(SCRAPE_SECONDS)
        get(f"{rig.url}/metrics", **{"Accept-Encoding": "gzip"})
        memory = [each.memory_full_info() for each in family]
        pss, rss = max(pss, sum(each.pss for each in memory)), max(rss, sum(each.rss for each in memory))
    core_ratio = (cpu_seconds() - before) / (time.monotonic() - started)
    print(f"{len(family)} processes, a job that logs {rig.run()['steps_per_second']:.0f} events/s")
    print(f"memory: {pss / 2**20:.1f} MiB PSS, {rss / 2**20:.1f} MiB RSS (limit: {MAX_MIB} MiB PSS)")
    print(f"CPU: {core_ratio:.2%} of a core (limit: {MAX_CORE_RATIO:.0%})")
    return pss <= MAX_MIB << 20 and core_ratio < MAX_CORE_RATIO


with tempfile.TemporaryDirectory() as folder:
    rig = Rig(Path(folder))
    try:
        sys.exit(not measure(rig))
    finally:
        rig.close()
