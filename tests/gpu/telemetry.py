"""Replays recordings of real GPUs through the rules: python -m tests.gpu.telemetry FOLDER

Each *.csv.gz there is of eight GPUs, by DCGM (with the columns below) or by nvidia-smi (timestamp, power.draw and
utilization.gpu, in turns of eight rows). The ranks' CPU use, writes and steps are made up. The job must raise nothing.
Then a rank is made to hang, while the others read as the recording's own waits did.
"""

import csv
import gzip
import sys
from collections import defaultdict
from datetime import datetime
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from tests.support.story import MIB, TICK_SECONDS, Story
from tfwatchd.core.frame import GpuWork

GPUS = 8
WAITING_WATTS = 170
DCGM = ("power_w", "gpu_util_pct", "mem_util_pct", "sm_active", "tensor_active", "dram_active")


class Sample(NamedTuple):
    watts: float
    percent: float
    counters: tuple = ()  # the memory's utilization in percent, and the activity of SMs, tensor cores and memory

    @property
    def waits(self):
        return self.percent >= 99 and self.watts < WAITING_WATTS

    def scene(self):
        fields = ()
        if self.counters:
            memory, *work = self.counters
            fields = ("memory_utilization_ratio", memory / 100), ("work", {"": GpuWork(*work)})
        return {"gpu": self.percent / 100, "power": self.watts, "gpu_fields": fields}


# A wait in NCCL on an H100, for a recording that has none.
USUAL_WAIT = Sample(150, 100, (0, 0.18, 0, 0))
IDLE = Sample(120, 0)  # with a context


def read(path):
    """Each sample's time, its GPU and its figures."""
    with gzip.open(path, "rt") as file:
        for at, row in enumerate(csv.DictReader(file, skipinitialspace=True)):
            if "phase" not in row:
                watts, percent = (float(row[name].split()[0]) for name in ("power.draw [W]", "utilization.gpu [%]"))
                moment = datetime.fromisoformat(row["timestamp"].replace("/", "-"))
                yield moment.timestamp(), at % GPUS, Sample(watts, percent)
            elif row["phase"] == "steady" and all(map(row.get, DCGM)):
                watts, percent, *counters = (float(row[name]) for name in DCGM)
                yield float(row["timestamp"]), int(row["gpu"]), Sample(watts, percent, tuple(counters))


def combined(samples, by=fmean):
    watts, percents, counters = zip(*samples, strict=True)
    return Sample(by(watts), by(percents), tuple(map(by, zip(*counters, strict=True))))


def ticks_of(rows):
    """Each GPU's means. The ticks before and after all of them are in use are left out."""
    by_tick = defaultdict(lambda: defaultdict(list))
    for seconds, gpu, sample in rows:
        by_tick[seconds // TICK_SECONDS][gpu].append(sample)
    ticks = [[combined(tick[gpu]) for gpu in range(GPUS)] for tick in by_tick.values() if len(tick) == GPUS]
    busy = [at for at, tick in enumerate(ticks) if min(sample.percent for sample in tick) > 10]
    return ticks[busy[0] : busy[-1] + 1] if busy else []


def play(story, tick):
    """While the others wait, the first rank saves, and no step is made."""
    ranks = [sample.scene() | ({"main_cores": 1.0} if sample.waits else {}) for sample in tick]
    saves = all(sample.waits for sample in tick[1:])
    if saves:
        ranks[0] |= {"main_cores": 0.9, "written": 200 * MIB}
    (story.rests if saves else story.trains)(seconds=TICK_SECONDS, odd=tuple(enumerate(ranks)))


def hang(story, wait):
    """The first alert after the last rank has stopped, if one comes in 35 minutes."""
    before = len(story.mark().told)
    scene = wait.scene() | {"main_cores": 1.0, "odd": ((GPUS - 1, IDLE.scene() | {"main_cores": 0}),)}
    story.rests(minutes=2, **scene)
    if not story.told[before:]:
        story.rests(minutes=33, sparse=True, **scene)
    return next(iter(story.told[before:]), None)


def replay(path):
    """Prints its figures, and returns whether it raised nothing while it was healthy."""
    rows = list(read(path))
    samples = [sample for *_, sample in rows]
    mean = combined(samples)
    print(f"{path.name}: {mean.percent:.0f}% and {mean.watts:.0f} W on average")
    if not (ticks := ticks_of(rows)):
        print("  It never trains.")
        return True
    story = Story(ranks=GPUS)
    for tick in ticks:
        play(story, tick)
    raised = story.alerts
    print(f"  {len(ticks) * TICK_SECONDS} s of training raised {raised or 'nothing'}.")
    wait = combined([sample for sample in samples if sample.waits] or [USUAL_WAIT], median)
    told = hang(story, wait)
    found = f"{told.cause} after {told.seconds:.0f} s, of rank {dict(told.labels).get('rank')}" if told else "nothing"
    print(f"  A hang at {wait.watts:.0f} W raised {found}.")
    return not raised


if __name__ == "__main__":
    paths = sorted(Path(sys.argv[1]).glob("*.csv.gz")) if sys.argv[1:] else []
    sys.exit(not all(list(map(replay, paths))) if paths else __doc__)
