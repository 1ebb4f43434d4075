"""No framework, so it starts at once: a loop that logs through tensorboardX and flushes every second."""

import itertools
import sys

import harness

sys.modules["torch"] = None  # tensorboardX would import it
from tensorboardX import SummaryWriter  # noqa: E402

steps = harness.Steps()
with SummaryWriter(steps.logdir, flush_secs=1) as writer:
    for step in itertools.count():
        harness.load(None)
        harness.burn(0.003)
        if step % steps.log_every == 0:
            writer.add_scalar("loss", steps.loss(1 / (step + 1)), step)
        if not steps.compute():
            break
