"""A run with no writer in sight, whose loss is NaN on request: the quickest way to a real alert."""

import itertools
import math
import os
import sys
import threading
import time

from tests.support.records import append, scalars

INSTANT = "interval = 0.05\ngroup_seconds = 0\n{}\n[thresholds]\nnot_finite_seconds = 0.05\nslow_seconds = 3600\n"


class Diverging:
    def __init__(self, rig, name="run", as_table=False):
        self._as_table = as_table
        self.folder, self.loss, self._stopped = rig.logs / name, 1.0, threading.Event()
        self._thread = threading.Thread(target=self._write, daemon=True)
        self._thread.start()
        rig.on_close(lambda: (self._stopped.set(), self._thread.join()))

    def diverges(self, diverged=True):
        self.loss = math.nan if diverged else 1.0
        return self

    def _write(self):
        # Under a second name, or the daemon would now and then take this process for the run's job.
        self.folder.mkdir(parents=True)
        with open(self.folder / "draft", "wb", buffering=0) as file:
            file.write(b"step,timestamp,loss\n" if self._as_table else b"")
            os.link(
                file.name,
                self.folder / ("metrics.csv" if self._as_table else "events.out.tfevents.1700000000.elsewhere"),
            )
            for step in itertools.takewhile(lambda _: not self._stopped.wait(0.04), itertools.count()):
                row = f"{step},{time.time()},{self.loss}\n".encode()
                file.write(row if self._as_table else scalars(step, loss=self.loss))


class Printing:
    """As that, for a real job that only prints its loss."""

    folder = ""
    _JOB = """
import itertools, os, time
for step in itertools.count():
    print(f"step {step} loss {'nan' if os.path.exists('diverged') else 1}", flush=True)
    sum(range(20_000)), time.sleep(0.04)
"""

    def __init__(self, rig):
        (home := rig.logs / "printing").mkdir()  # or it could be taken for the writer of a table below it
        self._flag = home / "diverged"
        rig.spawn("printing", ["env", f"--chdir={home}", sys.executable, "-S", "-c", self._JOB])

    def diverges(self, diverged=True):
        self._flag.touch() if diverged else self._flag.unlink()


AWKWARD = os.fsdecode(b'a "b"\n\\ \x1b[31m\xff') + "训练"
AWKWARD_SHOWN = 'a "b"\\n\\ \\x1b[31m\\xff训练'
MARKUP = "<img src=x onerror=alert(1)><b>\x1b[31m&amp;"
CHINESE = "\u56fe\u50cf\u5206\u7c7b-\u7b2c\u4e09\u6b21\u5b9e\u9a8c"
LONG = "/".join(["a-very-long-name-for-a-sweep-lr=0.0003-batch=256-warmup=1000"] * 3)


def crowd(rig, count):
    """Runs that another host writes, three of them with awkward names. The one with markup diverges."""
    for name in (CHINESE, LONG, *(f"sweep/trial-{number:03}" for number in range(count - 3))):
        append(rig.logs / name, *(scalars(10 * step, time.time() - 60 + step, loss=1.0) for step in range(60)))
    return Diverging(rig, MARKUP).diverges()
