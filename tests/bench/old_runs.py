"""Two daemons watch the same live jobs, and one of them has 10,000 old runs beside those."""

import os
import re
import time

from tests.bench import measure
from tests.bench.measure import MIB, verdict
from tests.support.records import append, scalars
from tests.support.rig import TFWATCHD

RUNS, SECONDS = 10_000, 300


def lay_out(folder, count):
    for number in range(count):
        path = append(folder / f"project-{number // 100}" / f"trial-{number}", scalars(1, 1.7e9, loss=1.0))
        os.utime(path, (1.7e9, 1.7e9))


def start(rig, name, *logdirs):
    flags = ["--listen", "127.0.0.1:0", "--state-dir", rig.folder / f"{name}-state"]
    process = rig.spawn(name, [TFWATCHD, "run", *logdirs, *flags])
    return {process.pid: rig.wait(lambda: re.search(r"listening on (\S+)", rig.output(name)))[1]}


def main():
    with measure.rig() as rig:
        lay_out(rig.logs / "old", RUNS)
        for number in range(2):
            rig.start_trainer("bare_loop", f"live/{number}", step_seconds=0.1)
        daemons = start(rig, "without", rig.logs / "live") | start(rig, "with", rig.logs)
        time.sleep(90)
        without, beside = measure.footprints(daemons, SECONDS)
    print(f"2 live jobs: {without}; beside {RUNS:,} old runs: {beside}")
    yield verdict("CPU, to that without", beside.core_ratio / without.core_ratio, 2)
    yield verdict("added memory, in MiB", (beside.pss_bytes - without.pss_bytes) / MIB, 20)
