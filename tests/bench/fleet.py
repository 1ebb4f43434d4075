"""One real Prometheus, on the settings that ship, scrapes simulated hosts on loopback: fleet [HOSTS [MINUTES]].

A host is eight of the lab's recordings side by side, each a job with a run and a GPU, played in a loop.
"""

import gzip
import itertools
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import psutil

from tests.lab import keep
from tests.support.monitoring import Monitoring, scrape_of, serve, snapshots, target
from tests.support.rig import Rig

HOSTS, MINUTES = (int(each) for each in [*sys.argv[1:], *("1000", "6")[len(sys.argv) - 1 :]])
JOBS, TAPE = 8, 8
# The share of hosts whose jobs are in trouble.
TROUBLED_RATIO = 0.02


def side_by_side(parts, gpu):
    def run(index):
        return f"/data/runs/team/experiment-{index}"

    each = list(enumerate(parts))
    return replace(
        parts[0],
        frame=replace(
            parts[0].frame, gpus=tuple(replace(gpu, index=index, uuid=f"GPU-{index:036}") for index, _ in each)
        ),
        runs=tuple(replace(part.runs[0], path=run(index)) for index, part in each),
        jobs=tuple(replace(part.jobs[0], run=run(index), gpus=(index,)) for index, part in each),
        incidents=tuple(
            replace(incident, finding=replace(incident.finding, run=run(index)))
            for index, part in each
            for incident in part.incidents
        ),
    )


def tapes():
    """The scrapes of a healthy host, and of a troubled one."""
    recordings = [[s for s in snapshots(name) if s.jobs] for name in keep.truths() if name.endswith("-1")]
    gpu = next(each.frame.gpus[0] for recording in recordings for each in recording if each.jobs[0].gpus)
    chosen = list(itertools.islice(itertools.cycle(recordings), JOBS))
    for window in (slice(3, 3 + TAPE), slice(-TAPE, None)):
        ticks = zip(*(recording[window] for recording in chosen), strict=False)
        yield [gzip.compress(scrape_of(side_by_side(parts, gpu))) for parts in ticks]


def measure(rig):
    healthy, troubled = tapes()

    def body_of(path):
        tape = troubled if int(path[1:]) < TROUBLED_RATIO * HOSTS else healthy
        return tape[int(time.time() / 15) % len(tape)]

    url = serve(rig, body_of, "gzip")
    targets = [target(url, instance=f"gpu-{number:05}:9606", __metrics_path__=f"/{number}") for number in range(HOSTS)]
    monitoring = Monitoring(rig, targets, changes={})
    rig.wait(lambda: monitoring.values("sum(up)") == [HOSTS] or time.sleep(2), 180)
    time.sleep(30)
    process, rule_seconds, peak = psutil.Process(monitoring.process.pid), {}, 0
    before, started = sum(process.cpu_times()[:2]), time.monotonic()
    while time.monotonic() - started < 60 * MINUTES:
        time.sleep(15)
        peak = max(peak, process.memory_info().rss)
        for group in monitoring.api("rules", type="record")["groups"]:
            rule_seconds.setdefault(group["name"], []).append(group["evaluationTime"])
    cores = (sum(process.cpu_times()[:2]) - before) / (time.monotonic() - started)
    (samples,), (uptime,) = (
        monitoring.values(each) for each in ("avg(scrape_samples_scraped)", f"avg(avg_over_time(up[{MINUTES}m]))")
    )
    series = monitoring.api("status/tsdb")["headStats"]["numSeries"]
    print(f"{HOSTS} hosts, {uptime:.2%} of scrapes answered: {samples:.0f} series a host, {series:,} in all")
    print(f"Prometheus: {peak / 2**20:,.0f} MiB resident at most ({peak / series:,.0f} B a series), {cores:.2f} cores")
    for name, seconds in rule_seconds.items():
        print(f"{name}: {sorted(seconds)[len(seconds) // 2]:.2f} s an evaluation, at most {max(seconds):.2f} s")


with tempfile.TemporaryDirectory() as folder:
    rig = Rig(Path(folder))
    try:
        measure(rig)
    finally:
        rig.close()
