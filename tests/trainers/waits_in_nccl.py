"""One host's rank of a job on two, with a simulated RAS on the socket `ras_fd`. It needs no framework."""

import os
import socket
import sys
from pathlib import Path

import harness

sys.path.append(str(Path(__file__).parents[2]))
from tests.support import ras

steps, step = harness.Steps(), 0


def communicators():
    own = ras.rank(os.getpid(), ras.HERE, AllReduce=step + 1)
    return [ras.communicator(own, ras.rank(4242, AllReduce=step))]


ras.Server(communicators, listener=socket.socket(fileno=harness.plan()["ras_fd"]))
while steps.compute():
    step += 1
    print(f"step {step} loss {1 / step:.4f}", flush=True)
