"""The ways in which jobs really get started."""

import json
import os
import pty
import sys

from tests.support.rig import free_port


def torchrun(ranks, *flags):
    """What to run a trainer with, in place of Python."""
    return [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *(flags or ["--standalone"])]


def torchrun_on(host, port, ranks=1):
    return torchrun(ranks, "--nnodes=2", f"--node-rank={host}", "--master-addr=127.0.0.1", f"--master-port={port}")


def tensorflow_workers(count):
    """A prefix that starts each worker from one shell."""
    cluster = {"worker": [f"127.0.0.1:{free_port()}" for _ in range(count)]}
    configs = (json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in range(count))
    return ["sh", "-c", "".join(f"TF_CONFIG='{config}' \"$@\" & " for config in configs) + "wait", "sh"]


def container(*mounts, hostname="pod-7"):
    """A prefix for pid, mount and UTS namespaces of its own. Its /mnt is private. `mounts` go to bwrap."""
    flags = ["--unshare-pid", "--unshare-uts", "--hostname", hostname, "--setenv", "HOSTNAME", hostname]
    flags += ["--die-with-parent", "--dev-bind", "/", "/", "--tmpfs", "/mnt", "--proc", "/proc"]
    # NVML lists the host's pids.
    flags += ["--bind", "/proc", "/mnt/proc", "--setenv", "NVML_STAND_IN_PROC", "/mnt/proc"]
    return ["bwrap", *flags, *mounts, "--chdir", "/mnt", "--"]


def terminal(rig):
    """A prefix that runs a command in the foreground of a terminal, and the descriptor to type at."""
    keyboard, device = pty.openpty()
    rig.on_close(lambda: (os.close(keyboard), os.close(device)))
    return ["sh", "-c", f'exec "$@" <>{os.ttyname(device)} >&0 2>&0', "sh"], keyboard
