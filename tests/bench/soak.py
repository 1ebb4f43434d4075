"""An hour and ten minutes in which jobs start, hang, crash and end all the while."""

import contextlib
import itertools
import random
import statistics
import sys
import time
from collections import Counter

import psutil

from tests.bench import measure
from tests.bench.measure import MIB, verdict
from tests.probe.reading import copy_probe
from tests.support.rig import get

MINUTES, JOBS = 70, 6
# Shortened, so that all that is kept for a time or up to a size reaches its bound early on.
SETTINGS = """
discover = true
retire_seconds = 120
recordings_bytes = "1MiB"
[thresholds]
hold_seconds = 60
"""
JOB = """
import os, select, sys, time
from probe import watch
logdir, seconds, fate, log = sys.argv[1:]
open(f"{os.environ['NVML_STAND_IN']}/gpu0.{os.getpid()}", "w").close()
steps = range(int(seconds) * 5)
os.makedirs(logdir)
out = open(f"{logdir}/{log}", "w", buffering=1) if "." in log else None
out and out.write("step,loss\\n")
for step in steps if out else watch(steps, logdir):
    out and out.write(f"{step},1.5\\n" if log == "metrics.csv" else f"step {step} loss 1.5\\n")
    if step % 100 == 99:
        open(f"{logdir}/model-{step}.pt", "wb").write(bytes(20_000))
    sum(range(20_000))
    time.sleep(0.2)
if fate == "hangs":
    select.select([], [], [], 100)
os.unlink(f"{os.environ['NVML_STAND_IN']}/gpu0.{os.getpid()}")
sys.exit(fate == "crashes")
"""


def look(rig):
    (daemon,) = psutil.Process(rig.daemon.pid).children()
    sizes = {"recordings": 0, "database": 0}
    for path in (rig.folder / "state").rglob("*.*"):
        with contextlib.suppress(FileNotFoundError):
            sizes["recordings" if path.suffix == ".gz" else "database"] += path.stat().st_size
    return {
        # Not PSS, which falls and rises with the other Pythons on the host.
        "private memory, MiB": sum(
            each.memory_info().rss - each.memory_info().shared for each in measure.family(daemon.pid)
        )
        / MIB,
        "descriptors": daemon.num_fds(),
        "threads": daemon.num_threads(),
        "series": sum(not line.startswith(b"#") for line in get(f"{rig.url}/metrics").splitlines()),
        "recordings, MiB": sizes["recordings"] / MIB,
        "database, KiB": sizes["database"] / 1024,  # not judged: it grows until it holds 10,000 incidents
    }


def main():
    chance, numbers, jobs, looks = random.Random(0), itertools.count(), [], []
    with measure.rig(gpus=1) as rig:
        copy_probe(rig.folder / "probe")
        rig.isolate()
        rig.start_daemon(SETTINGS)
        for _ in range(MINUTES * 12):
            jobs = [job for job in jobs if job.poll() is None]
            if len(jobs) < JOBS:
                fate = chance.choice(["ends", "ends", "hangs", "crashes"])
                arguments = rig.logs / f"trial-{next(numbers)}", str(chance.randrange(15, 90)), fate
                arguments += (chance.choice(["events", "metrics.csv", "train.log"]),)
                jobs.append(rig.spawn("job", [sys.executable, "-S", "-c", JOB, *arguments]))
            time.sleep(5)
            looks.append(look(rig))
            if len(looks) % 120 == 0:
                print(
                    len(looks) // 12,
                    "min:",
                    {name: round(statistics.fmean(each[name] for each in looks[-120:]), 1) for name in looks[0]},
                    flush=True,
                )
        assert "Traceback" not in rig.output()
        print(f"{next(numbers)} jobs; alerts: {dict(Counter(each[:2] for each in rig.receiver.story))}")
    for name in list(looks[0])[:-1]:
        early, late = (statistics.fmean(each[name] for each in part) for part in (looks[240:480], looks[-240:]))
        yield verdict(f"{name}: the last 20 min ({late:.1f}) to minutes 20 to 40 ({early:.1f})", late / early, 1.1)
