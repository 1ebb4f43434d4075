"""What the trainers share: a plan that can change while they run, its faults, and the stand-in GPU.

A plan is a JSON file. Its keys, all optional but `logdir`:
  step_seconds   how long a step holds the GPU, or with no GPU just waits, beyond its real computation
  eval_seconds   the same of an evaluation's batch
  log_every      steps between summaries
  loader         "heavy" burns and "sleepy" sleeps `loader_seconds` a batch; until the plan changes, "hang" blocks,
                 "retry" burns, and "refill" burns and keeps memory
  step           "finish", "crash", "nan", or a pause that lasts until the plan changes: "hang", "poll", "spin" (a
                 collective that never ends), "evaluate", "score", "compile" or "save"; or "breakpoint", "input"
                 or "block". A crash raises `error`, and with `lingers` then hangs on its way out
  data_set_mib   a data set held in memory, of which each batch takes `records` at random, and each step
                 `step_records`
  data_file      or one on disk; with `uncached`, read as a first pass would
  scratch        a file that each batch writes to
  leak_kib       memory that each step keeps; `fill_kib` is added to `fill_file`
  save_seconds   the time between checkpoints
  overflows      how many first steps have an infinite gradient norm; `grad_norm` is its value after them
  gpu            its index; with `takes_turns` it is shared in time slices, and with `on_cpu` held but never used
  counter        a file that holds the steps done and the wall time of the last, as two doubles: the truth, for a test
  rank0, ...     changes for one rank
The writers keep their default flushing. This file also runs on Python 3.7, for TensorFlow 1.15.
"""

import atexit
import contextlib
import fcntl
import json
import mmap
import multiprocessing
import os
import random
import select
import signal
import struct
import sys
import time

_INTERVAL = struct.Struct("ddd")
_COUNTER = struct.Struct("dd")
_RING = 1024
_RECORD_BYTES = 16384
# On an H100, a wait in NCCL draws 0.27 of the power of training. The stand-in does so at this effort.
SPIN_EFFORT = 0.137
_NEVER = os.pipe()
_TASK = json.loads(os.environ.get("TF_CONFIG", "{}")).get("task", {})


def rank():
    return int(os.environ.get("RANK", "0")) or _TASK.get("index", 0)


def plan():
    with open(sys.argv[1]) as file:
        found = json.load(file)
    return {**found, **found.get(f"rank{rank()}", {})}


def burn(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


def wait(seconds):
    """As for a device or a message, not as a timer's sleep."""
    select.select(_NEVER[:1], [], [], seconds)


def while_plan(key, value, action):
    while plan().get(key) == value:
        action()


_data_set = bytearray(b"x") * (plan().get("data_set_mib", 0) << 20)
_kept = []
if plan().get("ignores_sigterm"):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


def _read_records(now):
    with open(now["data_file"], "rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        for _ in range(now["records"]):
            offset = random.randrange(os.fstat(file.fileno()).st_size // _RECORD_BYTES) * _RECORD_BYTES
            os.pread(file.fileno(), _RECORD_BYTES, offset)
            if now.get("uncached"):
                os.posix_fadvise(file.fileno(), offset, _RECORD_BYTES, os.POSIX_FADV_DONTNEED)


def load(batch):
    now = plan()
    if "data_file" in now:
        _read_records(now)
    elif _data_set:
        for _ in range(now["records"]):
            _data_set[random.randrange(len(_data_set))]
    if "scratch" in now:
        with open(now["scratch"], "w") as file:
            file.write("x")
    if now.get("loader") == "heavy":
        burn(now.get("loader_seconds", 0.3))
    elif now.get("loader") == "sleepy":
        time.sleep(now.get("loader_seconds", 0.3))
    while_plan("loader", "hang", lambda: wait(2))
    while_plan("loader", "retry", lambda: (burn(0.02), wait(0.08)))
    while_plan("loader", "refill", lambda: (burn(0.05), wait(0.05), _kept.append(bytearray(b"x") * 100_000)))
    return batch


def _score(_):
    while_plan("step", "score", lambda: (burn(0.02), wait(0.08)))


class Gpu:
    """Tells the stand-in driver when this process really is inside a step."""

    def __init__(self, index):
        self._ring, self._turn, self._count = None, None, 0
        folder = os.environ.get("NVML_STAND_IN")
        if folder:
            pid = os.readlink(os.environ.get("NVML_STAND_IN_PROC", "/proc") + "/self")
            with open(f"{folder}/gpu{index}.{pid}", "w+b") as file:
                file.truncate(_RING * _INTERVAL.size)
                self._ring = None if plan().get("on_cpu") else mmap.mmap(file.fileno(), 0)
            if plan().get("takes_turns"):
                self._turn = os.open(f"{folder}/turn{index}", os.O_CREAT)

    @contextlib.contextmanager
    def busy(self, effort=1.0):
        if self._turn:
            fcntl.flock(self._turn, fcntl.LOCK_EX)
        start, offset = time.monotonic(), self._count % _RING * _INTERVAL.size
        self._count += 1
        if self._ring:
            _INTERVAL.pack_into(self._ring, offset, start, 0, effort)
        yield
        if self._ring:
            _INTERVAL.pack_into(self._ring, offset, start, time.monotonic(), effort)
        if self._turn:
            fcntl.flock(self._turn, fcntl.LOCK_UN)


class Steps:
    def __init__(self, gpu=0):
        self.gpu, self._count, self._saved = Gpu(plan().get("gpu", gpu)), 0, time.monotonic()
        self.logdir, self.log_every = plan()["logdir"], plan().get("log_every", 1)
        self._counter = None
        if "counter" in plan():
            # Mapped, so that keeping the truth shows no writes to the daemon.
            with open(plan()["counter"], "w+b") as file:
                file.truncate(_COUNTER.size)
                self._counter = mmap.mmap(file.fileno(), 0)

    def enter_logdir(self):
        """For a framework that logs under its working directory."""
        os.makedirs(self.logdir, exist_ok=True)
        os.chdir(self.logdir)

    def compute(self):
        """The rest of a step, once its batch has come. False when training is to finish."""
        now = plan()
        self._count += 1
        if now.get("step") == "crash":
            if now.get("lingers"):
                atexit.register(signal.pause)
            raise RuntimeError(now.get("error", "a planted crash"))
        self._pause(now)
        for _ in range(now.get("step_records", 0)):
            _data_set[random.randrange(len(_data_set))]
        with self.gpu.busy():
            wait(now.get("step_seconds", 0.04))
        wait(now.get("idle_seconds", 0))
        if now.get("leak_kib"):
            _kept.append(bytearray(b"x") * (now["leak_kib"] << 10))
        if now.get("fill_kib"):
            with open(now["fill_file"], "a+b") as file:
                start, size = file.tell(), now["fill_kib"] << 10
                if now.get("mapped"):  # as loaders hand over batches
                    file.truncate(start + size)
                    mmap.mmap(file.fileno(), size, offset=start).write(bytes(size))
                else:
                    file.write(bytes(size))
        if time.monotonic() - self._saved >= now.get("save_seconds", float("inf")):
            self._saved = time.monotonic()
            with open(f"{self.logdir}/model-{self._count}.pt", "wb") as file:
                file.write(bytes(100_000))
        if self._counter:
            self._counter[:] = _COUNTER.pack(self._count, time.time())
        return now.get("step") != "finish"

    def evaluate(self):
        """The rest of an evaluation batch, which is no step."""
        with self.gpu.busy(effort=0.7):
            wait(plan().get("eval_seconds", plan().get("step_seconds", 0.04) / 3))

    def _pause(self, now):
        pause = now.get("step")
        if pause == "hang":
            while_plan("step", pause, lambda: wait(2))
        elif pause == "poll":
            while_plan("step", pause, lambda: time.sleep(0.05))
        elif pause == "compile":
            while_plan("step", pause, lambda: (burn(0.05), wait(0.05)))
        elif pause == "score":
            with multiprocessing.get_context("fork").Pool(1) as pool:
                pool.map(_score, [None])
        elif pause == "spin":
            with self.gpu.busy(SPIN_EFFORT):
                while_plan("step", pause, lambda: burn(0.5))
        elif pause == "evaluate":
            while plan().get("step") == pause:
                burn(0.002)
                with self.gpu.busy(effort=0.7):
                    wait(now["step_seconds"] / 3)
        elif pause == "block":
            signal.pause()
        elif pause == "breakpoint":
            breakpoint()
        elif pause == "input":
            input("Go on? ")
        elif pause == "save":
            os.makedirs(self.logdir, exist_ok=True)
            with open(f"{self.logdir}/model.pt.tmp", "wb", buffering=0) as file:
                while_plan("step", pause, lambda: (file.write(bytes(200_000)), wait(0.1)))

    def loss(self, loss):
        return float("nan") if plan().get("step") == "nan" else loss

    def gradient_norm(self):
        return float("inf" if self._count < plan().get("overflows", 0) else plan().get("grad_norm", 1))
