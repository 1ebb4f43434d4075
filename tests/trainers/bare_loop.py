"""No framework, so it starts at once: a loop that logs through tensorboardX and flushes every second.

With `pool` its batches come from a multiprocessing.Pool. When `trial` changes it goes on in a new run beside the first.
"""

import itertools
import multiprocessing
import sys

import harness

sys.modules["torch"] = None  # tensorboardX would import it
from tensorboardX import SummaryWriter  # noqa: E402

pool = multiprocessing.get_context("fork").Pool(2) if harness.plan().get("pool") else None
steps = harness.Steps()
while True:
    trial = harness.plan().get("trial", "")
    with SummaryWriter(steps.logdir + trial, flush_secs=1) as writer:
        for step in itertools.count(harness.plan().get("first_step", 0)):
            if pool:
                pool.map(harness.load, [None, None])
            else:
                harness.load(None)
            harness.burn(0.003)
            if step % steps.log_every == 0:
                writer.add_scalar("loss", steps.loss(1 / (step + 1)), step)
                writer.add_scalar("grad_norm", steps.gradient_norm(), step)
            if not steps.compute():
                sys.exit()
            if harness.plan().get("trial", "") != trial:
                break
