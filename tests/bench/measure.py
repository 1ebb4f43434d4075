"""What a command or a running program costs."""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.support import nvml
from tests.support.rig import Rig, get

MIB = 1 << 20
SCRAPE_SECONDS = 15
# A child's peak memory starts at its parent's, so a small Python stands between.
_LAUNCHER = """
import os, sys
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\n{usage.ru_utime + usage.ru_stime} {usage.ru_maxrss}", file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    output: bytes

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.cpu_seconds:.2f} s of CPU, {self.peak_bytes / MIB:,.0f} MiB"


def command(*words, output=subprocess.PIPE):
    began = time.perf_counter()
    launch = [sys.executable, "-IS", "-c", _LAUNCHER, *map(str, words)]
    done = subprocess.run(launch, stdout=output, stderr=subprocess.PIPE, check=False)
    assert done.returncode == 0, done.stderr[-3000:].decode()
    cpu_seconds, peak_kib = done.stderr.splitlines()[-1].split()
    return Cost(time.perf_counter() - began, float(cpu_seconds), int(peak_kib) << 10, done.stdout)


def family(pid):
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def cpu_seconds(pid):
    """From each process's CPU clock: the ticks in /proc are too coarse for a program that mostly sleeps."""
    return sum(time.clock_gettime(~each.pid << 3 | 2) + sum(each.cpu_times()[2:4]) for each in family(pid))


def pss_bytes(pid):
    return sum(each.memory_full_info().pss for each in family(pid))


@contextlib.contextmanager
def rig(gpus=0):
    with tempfile.TemporaryDirectory() as folder:
        made = Rig(Path(folder))
        if gpus:
            driver = nvml.Driver(nvml.build(made.folder), made.folder / "driver")
            driver.set("driver", count=gpus)
            made.environment |= driver.environment
        try:
            yield made
        finally:
            made.close()


class Footprint(NamedTuple):
    core_ratio: float
    pss_bytes: int

    def __str__(self):
        return f"{self.pss_bytes / MIB:.1f} MiB PSS, {self.core_ratio:.2%} of a core"


def footprints(urls, seconds):
    """Of servers that run side by side, by their pids. Each is scraped every 15 s, and its largest memory counts."""
    before, began, memory = {pid: cpu_seconds(pid) for pid in urls}, time.monotonic(), dict.fromkeys(urls, 0)
    for _ in range(seconds // SCRAPE_SECONDS):
        time.sleep(SCRAPE_SECONDS)
        for pid, url in urls.items():
            get(f"{url}/metrics", **{"Accept-Encoding": "gzip"})
            memory[pid] = max(memory[pid], pss_bytes(pid))
    return [Footprint((cpu_seconds(pid) - before[pid]) / (time.monotonic() - began), memory[pid]) for pid in urls]


def verdict(what, value, most):
    print(f"  {what}: {value:.3g} (goal: at most {most:g}){' MISSED' * (value > most)}", flush=True)
    return value <= most
