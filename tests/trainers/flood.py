"""A PyTorch loop that prints its steps, and with `flood` also 50 MB/s of "lines", "noise" or "endless_line"."""

import ctypes
import itertools
import os
import random
import time

import harness
import torch

BYTES_PER_SECOND = 50_000_000
KEPT_BYTES = 500_000_000
PUNCH_HOLE_AND_KEEP_SIZE = 3

# Text that is nearly progress costs a parser the most.
words = "".join(f"sample {index} of shard 3/8: tokens=512 score: 0.{index} loss_mask 1 " for index in range(7000))
FLOODS = {
    "lines": words.replace("sample", "\nsample").encode() + b"\n",
    "noise": random.Random(0).randbytes(len(words)),
    "endless_line": words.encode(),
}
fallocate = ctypes.CDLL(None).fallocate
fallocate.argtypes = ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64

torch.set_num_threads(1)
steps, owed_bytes, before = harness.Steps(), 0, time.monotonic()
for step in itertools.count(1):
    if not steps.compute():
        break
    kind, now = harness.plan().get("flood"), time.monotonic()
    owed_bytes, before = owed_bytes + (now - before) * BYTES_PER_SECOND if kind else 0, now
    while owed_bytes > 0:
        owed_bytes -= os.write(1, FLOODS[kind])
    if kind != "endless_line":
        print(f"step {step} | loss {torch.rand(1).item():.2f}", flush=True)
    # The file grows as a real one does, but the disk does not fill.
    if (old_bytes := os.fstat(1).st_size - KEPT_BYTES) > 0:
        assert fallocate(1, PUNCH_HOLE_AND_KEEP_SIZE, 0, old_bytes) == 0, "this file system punches no holes"
