"""Makes DistributedDataParallel over Gloo wait as it does over NCCL, beside the stand-in GPU.

The backward pass only queues its collective. The rank waits at its next `.item()`, which has no Python frame, and there
it spins its thread and its GPU.
"""

import ctypes
import os
from functools import partial
from itertools import chain, filterfalse
from operator import methodcaller
from types import SimpleNamespace

import torch

_YIELD = ctypes.CDLL(None).sched_yield  # releases the interpreter's lock, as CUDA's wait does


class Stream:
    def __init__(self, model):
        self._queued = None
        if "NVML_STAND_IN" in os.environ and isinstance(model, torch.nn.parallel.DistributedDataParallel):
            model.register_comm_hook(None, self._queue)

    def _queue(self, _, bucket):
        self._queued = torch.distributed.all_reduce(bucket.buffer().clone(), async_op=True)
        done = torch.futures.Future()
        done.set_result(bucket.buffer())
        return done

    def after(self, loss):
        """Its `item` is made of iterators, which run in C."""
        if self._queued is None:
            return loss
        polls = zip(iter(self._queued.is_completed, True), iter(_YIELD, None), strict=False)
        raises_if_it_failed = map(methodcaller("wait"), [self._queued])
        waits = filterfalse(None, chain(polls, raises_if_it_failed))
        return SimpleNamespace(item=partial(next, waits, loss.item()))
