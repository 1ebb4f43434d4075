"""No framework, so it starts at once: a loop that logs through tensorboardX and flushes every second.

With `pool` its batches come from a multiprocessing.Pool. When `trial` changes it goes on in a new run beside the first.
With `actor_port` it asks an actor for each batch. `tag` is one more to log, and with `logs` false there is no log.
With `lingers` it does not exit when it has finished, and with `leaves_a_child` it tries to and cannot.
It raises at the step `crash_at`.
"""

import itertools
import multiprocessing
import signal
import socket
import sys

import harness

sys.modules["torch"] = None  # tensorboardX would import it
from tensorboardX import SummaryWriter  # noqa: E402

pool = multiprocessing.get_context("fork").Pool(2) if harness.plan().get("pool") else None
actor = socket.create_connection(("127.0.0.1", port)) if (port := harness.plan().get("actor_port")) else None
steps = harness.Steps()
if harness.plan().get("leaves_a_child"):
    multiprocessing.get_context("fork").Process(target=multiprocessing.Queue().get).start()
while True:
    trial = harness.plan().get("trial", "")
    with SummaryWriter(steps.logdir + trial, flush_secs=1, write_to_disk=harness.plan().get("logs", True)) as writer:
        for step in itertools.count(harness.plan().get("first_step", 0)):
            if pool:
                pool.map(harness.load, [None, None])
            elif actor:
                actor.send(b"x")
                actor.recv(1)
            else:
                harness.load(None)
            harness.burn(0.003)
            if step == harness.plan().get("crash_at"):
                raise RuntimeError("a planted crash")
            if step % steps.log_every == 0:
                writer.add_scalar("loss", steps.loss(1 / (step + 1)), step)
                writer.add_scalar("grad_norm", steps.gradient_norm(), step)
                if tag := harness.plan().get("tag"):
                    writer.add_scalar(tag, step, step)
            if not steps.compute():
                writer.close()
                sys.exit(signal.pause() if harness.plan().get("lingers") else 0)
            if harness.plan().get("trial", "") != trial:
                break
