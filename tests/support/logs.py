"""A run with no writer in sight, whose loss is NaN on request: the quickest way to a real alert."""

import itertools
import math
import threading

from tests.support.records import append, scalars

INSTANT = "interval = 0.05\ngroup_seconds = 0\n{}\n[thresholds]\nnot_finite_seconds = 0.05\nslow_seconds = 3600\n"


class Diverging:
    def __init__(self, rig, name="run"):
        self.folder, self.loss, self._stopped = rig.logs / name, 1.0, threading.Event()
        self._thread = threading.Thread(target=self._write, daemon=True)
        self._thread.start()
        rig.on_close(lambda: (self._stopped.set(), self._thread.join()))

    def diverges(self, diverged=True):
        self.loss = math.nan if diverged else 1.0
        return self

    def _write(self):
        for step in itertools.takewhile(lambda _: not self._stopped.wait(0.04), itertools.count()):
            append(self.folder, scalars(step, loss=self.loss))
