"""A real Jupyter kernel, whose cell trains until the file `fault` says what to do. SIGUSR1 restarts it and ends it.

It logs to a table, or with --IPKernelApp.quiet=False it only prints.
"""

import signal
import sys

from jupyter_client.manager import start_new_kernel

PRINTS = 'lambda step, loss: print(f"step {step} loss {loss}")'
WRITES = 'lambda step, loss: print(step, loss, sep=",", file=table, flush=True)'
OPENS = 'table = open("metrics.csv", "w"); print("step,loss", file=table)'
CELL = f"""
import itertools, pathlib, threading, time
{"" if sys.argv[1:] else OPENS}
log = {PRINTS if sys.argv[1:] else WRITES}
kept = []
for step in itertools.count(1):
    sum(range(200_000))
    time.sleep(0.1)
    fault = pathlib.Path("fault").read_text()
    log(step, float("nan") if fault == "nan" else 1 / step)
    if fault == "hang":
        threading.Event().wait()
    if fault == "leak":
        kept.append(b"x" * (50 << 20))
    if fault == "return":
        break
"""
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
manager, client = start_new_kernel(startup_timeout=600, extra_arguments=sys.argv[1:])
client.execute(CELL)
signal.sigwait([signal.SIGUSR1])
manager.restart_kernel(now=True)
manager.shutdown_kernel()
