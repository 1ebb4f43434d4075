"""Our readings against nvidia-smi's and DCGM's, and what the daemon costs beside a busy GPU."""

import math
import random
import re
import shutil
import signal
import subprocess
import time

from tests.bench import measure
from tests.bench.slowdown import interval, rate
from tests.gpu import dcgm
from tests.gpu.scenarios import IS_REAL
from tfwatchd.core.frame.missing import known
from tfwatchd.sources.gpus.supervisor import Gpus

PAIRS, TURN_SECONDS = 20, 3
FIELDS = {  # ours, its unit, and how far two looks a moment apart may differ
    "memory.total": ("memory_total_bytes", 1 << 20, 1),
    "memory.used": ("memory_used_bytes", 1 << 20, 256),
    "utilization.gpu": ("utilization_ratio", 0.01, 15),
    "power.draw": ("power_watts", 1, 60),
    "enforced.power.limit": ("power_limit_watts", 1, 1),
    "temperature.gpu": ("temperature_celsius", 1, 3),
}


def compare():
    source = Gpus()
    source.poll()
    time.sleep(3)
    ours, problem = source.poll()
    source.stop()
    query = ["nvidia-smi", f"--query-gpu=uuid,driver_version,{','.join(FIELDS)}", "--format=csv,noheader,nounits"]
    theirs = {
        row[0]: row[1:] for line in subprocess.getoutput(" ".join(query)).splitlines() if (row := line.split(", "))
    }
    yield not problem and theirs.keys() == {gpu.uuid for gpu in ours}
    for gpu in known(ours) or ():
        version, *row = theirs[gpu.uuid]
        print(f"{gpu.name}, driver {version}: {gpu}")
        for (name, unit, tolerance), shown in zip(FIELDS.values(), row, strict=True):
            value = known(getattr(gpu, name))
            agrees = (
                value is None
                if shown[0] == "["
                else value is not None and abs(value / unit - float(shown)) <= tolerance
            )
            print(f"  {name}: {value and value / unit}, and {shown} by nvidia-smi{'' if agrees else ' DIFFERENT'}")
            yield agrees


def beside_dcgm(rig, index):
    """The daemon is paused meanwhile, so that each reader is first alone."""
    rig.daemon.send_signal(signal.SIGSTOP)
    try:
        yield from dcgm.compare(index)
    finally:
        rig.daemon.send_signal(signal.SIGCONT)


def main():
    with measure.rig(gpus=not IS_REAL) as rig:
        rig.start_daemon("")
        rig.start_trainer("cuda_job", step_seconds=0.05)
        rig.wait(lambda: any(job["usual_steps_per_second"] for job in rig.status()["jobs"]) or time.sleep(1), 180)
        # A container with a pid namespace of its own has none.
        print("The job is on GPU", gpus := rig.status()["jobs"][0]["gpus"])
        yield bool(gpus)
        yield from compare() if IS_REAL else ()
        if IS_REAL and shutil.which("dcgmi"):
            yield from beside_dcgm(rig, gpus[0]) if gpus else ()
        print("The daemon takes", *measure.footprints({rig.daemon.pid: rig.url}, 60))
        order, turns = random.Random(0), {True: [], False: []}
        for watched in (each for _ in range(PAIRS) for each in order.sample([True, False], 2)):
            rig.daemon.send_signal(signal.SIGCONT if watched else signal.SIGSTOP)
            turns[watched].append((time.time(), time.sleep(TURN_SECONDS) or time.time()))
        ends = [float(each) for each in re.findall(r" at ([\d.]+)\n", rig.output("run"))]
    pairs = zip(turns[False], turns[True], strict=True)
    print("Steps are slower by", interval([math.log(rate(ends, *alone) / rate(ends, *own)) for alone, own in pairs]))
