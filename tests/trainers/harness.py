"""What the trainers share: a plan that can change while they run, its faults, and the stand-in GPU.

A plan is a JSON file. Its keys, all optional but `logdir`:
  step_seconds   how long a step holds the GPU, or with no GPU just waits, beyond its real computation
  log_every      steps between summaries
  loader         "heavy" burns and "sleepy" sleeps `loader_seconds` a batch; "hang" blocks until the plan changes
  step           "finish", "crash", "nan", or "hang"
  data_set_mib   a data set held in memory, of which each batch takes `records` at random
The writers keep their default flushing. This file also runs on Python 3.7, for TensorFlow 1.15.
"""

import contextlib
import json
import mmap
import os
import random
import select
import struct
import sys
import time

_INTERVAL = struct.Struct("ddd")
_RING = 1024


def plan():
    with open(sys.argv[1]) as file:
        return json.load(file)


def burn(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


def block_while(key, value):
    """Waits as a lost message would, but looks at the plan every two seconds."""
    while plan().get(key) == value:
        select.select([], [], [], 2)


_data_set = bytearray(b"x") * (plan().get("data_set_mib", 0) << 20)


def load(batch):
    now = plan()
    for _ in range(now.get("records", 0)):
        _data_set[random.randrange(len(_data_set))]
    if now.get("loader") == "heavy":
        burn(now.get("loader_seconds", 0.3))
    elif now.get("loader") == "sleepy":
        time.sleep(now.get("loader_seconds", 0.3))
    elif now.get("loader") == "hang":
        block_while("loader", "hang")
    return batch


class Gpu:
    """Tells the stand-in driver when this process really is inside a step."""

    def __init__(self):
        self._ring, self._count = None, 0
        folder = os.environ.get("NVML_STAND_IN")
        if folder:
            with open(f"{folder}/gpu0.{os.getpid()}", "w+b") as file:
                file.truncate(_RING * _INTERVAL.size)
                self._ring = mmap.mmap(file.fileno(), 0)

    @contextlib.contextmanager
    def busy(self, effort=1.0):
        start, offset = time.monotonic(), self._count % _RING * _INTERVAL.size
        self._count += 1
        if self._ring:
            _INTERVAL.pack_into(self._ring, offset, start, 0, effort)
        yield
        if self._ring:
            _INTERVAL.pack_into(self._ring, offset, start, time.monotonic(), effort)


class Steps:
    def __init__(self):
        self.gpu = Gpu()
        self.logdir, self.log_every = plan()["logdir"], plan().get("log_every", 1)

    def compute(self):
        """The rest of a step, once its batch has come. False when training is to finish."""
        now = plan()
        if now.get("step") == "crash":
            raise RuntimeError("a planted crash")
        block_while("step", "hang")
        with self.gpu.busy():
            select.select([], [], [], now.get("step_seconds", 0.04))  # a wait for the device, not a timer's sleep
        return now.get("step") != "finish"

    def loss(self, loss):
        return float("nan") if plan().get("step") == "nan" else loss
