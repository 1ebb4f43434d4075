"""A loop with a falling loss and a known total, which starts at once since it loads no framework.

Its plan has `logs_to` ("print", "events" or both), and `total`. It may have `first`, the step that it resumes from,
`dies_after`, a step, and `last_loss` and `noise`, which shape the loss.
"""

import math
import os
import random
import socket
import time

import harness

from tests.support.records import scalars

plan, steps = harness.plan(), harness.Steps()
steps.enter_logdir()
if "events" in plan["logs_to"]:
    events = open(f"events.out.tfevents.{int(time.time())}.{socket.gethostname()}.{os.getpid()}.0", "wb", 0)  # noqa: SIM115
for step in range(plan.get("first", 1), plan["total"] + 1):
    harness.burn(0.002)
    harness.load(None)
    steps.compute()
    loss = steps.loss(
        plan.get("last_loss", 0.4) + 2 * math.exp(-5 * step / plan["total"]) + random.uniform(0, plan.get("noise", 0))
    )
    if "events" in plan["logs_to"]:
        events.write(scalars(step, loss=loss))
    if "print" in plan["logs_to"]:
        print(f"step {step}/{plan['total']} loss {loss:.4f}", flush=True)
    if step == plan.get("dies_after"):
        raise RuntimeError("CUDA out of memory.")
