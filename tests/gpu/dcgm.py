"""Our GPM readings against DCGM's, each alone and both at once, since they may share their counters."""

import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

from tfwatchd.core.frame.missing import all_known
from tfwatchd.sources.gpus.supervisor import Gpus

FIELDS = {"cores_ratio": 1002, "matrix_ratio": 1004, "memory_ratio": 1005}  # ours, and DCGM's number
SAMPLES, SAMPLE_SECONDS = 10, 1.0
TOLERANCE = 0.1


def by_dcgm(index):
    """Empty if it has no such counters, or its host engine does not run."""
    fields = ",".join(map(str, FIELDS.values()))
    command = f"dcgmi dmon -i {index} -e {fields} -d {SAMPLE_SECONDS * 1000:.0f} -c {SAMPLES}".split()
    output = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False).stdout
    # Its first rows come before the counters have run.
    rows = re.findall(r"(?m)^GPU \d+ +([\d.]+) +([\d.]+) +([\d.]+)", output)[2:]
    return {name: fmean(map(float, column)) for name, column in zip(FIELDS, zip(*rows, strict=True), strict=False)}


def by_gpm(index):
    source, works = Gpus(), []
    for _ in range(SAMPLES):
        works += source.poll().gpus[index].work.values()
        time.sleep(SAMPLE_SECONDS)
    source.stop()
    columns = {name: all_known(getattr(work, name) for work in works) for name in FIELDS}
    return {name: fmean(column) for name, column in columns.items() if column}


def compare(index):
    """Whether each figure agrees. The GPU must be under a steady load."""
    found = {"DCGM alone": by_dcgm(index), "GPM alone": by_gpm(index)}
    if not all(found.values()):
        print("GPM and DCGM cannot be compared:", found)
        return
    with ThreadPoolExecutor() as pool:
        theirs = pool.submit(by_dcgm, index)
        found |= {"GPM beside DCGM": by_gpm(index), "DCGM beside GPM": theirs.result()}
    for name in FIELDS:
        values = {way: figures.get(name) for way, figures in found.items()}
        agrees = None not in values.values() and max(values.values()) - min(values.values()) <= TOLERANCE
        print(f"  {name}: {values}{'' if agrees else ' DIFFERENT'}")
        yield agrees
