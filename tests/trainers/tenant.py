"""A job of an unprivileged user. It starts as root, since that user may not be able to run this Python.

The arguments are its uid, its folder and its format. Each line on its input is run, and the loop goes on after it.
"""

import os
import select
import socket
import sys
import threading  # noqa: F401
import time

from tests.support.records import append, scalars

uid, folder, kind = int(sys.argv[1]), sys.argv[2], sys.argv[3]
os.setgroups([])
os.setgid(uid)
os.setuid(uid)
os.umask(0o022)
os.makedirs(folder, exist_ok=True)
name = f"events.out.tfevents.{int(time.time())}.{socket.gethostname()}.{os.getpid()}.0"
step, loss = 0, 1.0
if kind == "table":
    table = open(f"{folder}/metrics.csv", "w", buffering=1)  # noqa: SIM115
    table.write("step,loss\n")
print("ready", flush=True)
while True:
    if select.select([0], [], [], 0.05)[0]:
        exec(input())
        print("done", flush=True)
    step += 1
    sum(range(100_000))
    if kind == "events":
        append(folder, scalars(step, loss=loss), name=name)
    elif kind == "table":
        table.write(f"{step},{loss}\n")
