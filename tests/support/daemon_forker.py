"""Starts the daemon at each line of its input, and kills it at the next. A fork spares it half a second of imports.

The arguments are the daemon's. It answers each line with a line.
"""

import os
import signal
import sys

import tfwatchd.daemon.loop  # noqa: F401
from tfwatchd.cli.main import main

while sys.stdin.readline():
    if not (pid := os.fork()):
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        os.setpgid(0, 0)
        sys.exit(main())
    os.setpgid(pid, pid)
    print("started", flush=True)
    sys.stdin.readline()
    os.killpg(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    print("killed", flush=True)
