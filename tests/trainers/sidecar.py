"""An evaluator that waits for its trainer's checkpoints, and logs into the same run, as Keras's does."""

import glob
import sys
import time

import harness

sys.modules["torch"] = None
from tensorboardX import SummaryWriter  # noqa: E402

steps, seen = harness.Steps(gpu=1), 0
with SummaryWriter(f"{steps.logdir}/validation", flush_secs=1) as writer:
    while True:
        while len(saved := glob.glob(f"{steps.logdir}/*.pt")) == seen:
            time.sleep(1)
        seen = len(saved)
        with steps.gpu.busy():
            harness.burn(1)
        writer.add_scalar("epoch_loss", 1 / seen, seen)
