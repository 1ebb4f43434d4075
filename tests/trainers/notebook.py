"""A real Jupyter kernel, which is sent one cell that trains. The step "finish" ends the cell, but not its writer."""

import signal
import sys
from pathlib import Path

from jupyter_client.manager import start_new_kernel

CELL = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parent)!r})
sys.argv = ["", {sys.argv[1]!r}]
sys.modules["torch"] = None
import harness, itertools, tensorboardX
steps = harness.Steps()
writer = tensorboardX.SummaryWriter(steps.logdir, flush_secs=1)
for step in itertools.count():
    harness.burn(0.003)
    writer.add_scalar("loss", 1 / (step + 1), step)
    if not steps.compute():
        break
"""
manager, client = start_new_kernel()
client.execute(CELL)
signal.pause()
