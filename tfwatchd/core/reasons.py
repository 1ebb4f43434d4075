"""What each reason for an ending means, and what to try. Alerts and reports use the same words."""

from enum import StrEnum
from typing import NamedTuple

from tfwatchd.core.frame import Reason


class How(StrEnum):
    """These names are public."""

    FINISHED = "finished"
    DIED = "died"
    STOPPED = "stopped"
    UNKNOWN = "unknown"


class Meaning(NamedTuple):
    how: How
    words: str  # as in "died at step 20: ..."
    advice: str | None = None


_READ = "Read the end of the job's output, then resume from its last checkpoint."
_RESUME = "Resume from its last checkpoint."
_MORE_TIME = "Resume from its last checkpoint, or ask for more time."
_NATIVE = "Native code failed. Read the end of its output, or run it with PYTHONFAULTHANDLER=1 to see the line."

MEANINGS = {
    Reason.GPU_OOM: Meaning(
        How.DIED,
        "out of GPU memory",
        "Use a smaller batch, or gradient checkpointing. Look for other jobs on its GPU.",
    ),
    Reason.CUDA_ERROR: Meaning(
        How.DIED,
        "a CUDA error",
        "Look for a label or an index that is out of range. CUDA_LAUNCH_BLOCKING=1 shows the line."
        " If it fails on only one GPU, suspect that GPU.",
    ),
    Reason.COLLECTIVE_TIMEOUT: Meaning(
        How.DIED,
        "a timeout while it waited for another rank",
        "Find the rank that hung or died first, which may be on another host."
        " If one rank must work alone for a long time, raise the timeout of the process group.",
    ),
    Reason.NCCL_ERROR: Meaning(
        How.DIED, "an NCCL error", "Look for a rank that failed first. NCCL_DEBUG=INFO shows network errors."
    ),
    Reason.HOST_OOM: Meaning(
        How.DIED, "out of host memory", "Ask for more memory, or use fewer loader workers and smaller caches."
    ),
    Reason.DISK_FULL: Meaning(
        How.DIED,
        "its disk is full",
        "Free some space or quota, and keep fewer checkpoints. The newest may be incomplete.",
    ),
    Reason.SHM_FULL: Meaning(
        How.DIED,
        "its /dev/shm is full",
        "Give it a few GB of /dev/shm (docker --shm-size, or an emptyDir in memory), or use fewer workers"
        " or a lower prefetch_factor.",
    ),
    Reason.LOADER_DIED: Meaning(
        How.DIED,
        "a loader worker died",
        "Give it more memory and a larger /dev/shm. Use num_workers=0 to see the worker's own error.",
    ),
    Reason.RANK_DIED: Meaning(How.DIED, "a rank died", "Read that rank's error, then restart the job."),
    Reason.PEER_FAILED: Meaning(
        How.DIED,
        "another host failed first",
        "Read the alert of the host with the first error. If there is none, look for a dead host or a network fault.",
    ),
    Reason.PEER_TIMEOUT: Meaning(
        How.DIED,
        "another host failed first, or did not answer in time",
        "Read the alert of the host that hung or failed first. If every host only timed out, look for a network fault,"
        " a branch that only some ranks take, or a save that outlasts the timeout of the process group.",
    ),
    Reason.MISSING_MODULE: Meaning(
        How.DIED, "a missing module", "Install the module, or activate the environment that has it."
    ),
    Reason.MISSING_FILE: Meaning(
        How.DIED, "a missing file", "Check the path, the working directory, and that the host has the mount."
    ),
    Reason.EXCEPTION: Meaning(How.DIED, "an error", _READ),
    Reason.SIGNAL: Meaning(How.DIED, "a fatal signal", _NATIVE),
    Reason.SEGFAULT: Meaning(How.DIED, "a segmentation fault", _NATIVE),
    Reason.KILLED: Meaning(
        How.DIED,
        "killed by SIGKILL",
        "If nobody killed it, look for a lack of memory, a scheduler's time limit, systemd-oomd or earlyoom.",
    ),
    Reason.NODE_FAILURE: Meaning(How.DIED, "its node failed", _RESUME),
    Reason.TIME_LIMIT: Meaning(How.STOPPED, "Slurm's time limit", _MORE_TIME),
    Reason.WALL_TIME: Meaning(How.STOPPED, "its scheduler's time limit", _MORE_TIME),
    Reason.PREEMPTED: Meaning(How.STOPPED, "pre-empted by its scheduler", _RESUME),
    Reason.CANCELLED: Meaning(How.STOPPED, "cancelled through its scheduler"),
    Reason.INTERRUPTED: Meaning(How.STOPPED, "interrupted with Ctrl-C"),
    Reason.TERMINATED: Meaning(
        How.STOPPED, "SIGTERM or a hangup", "If nobody stopped it, its terminal may have closed. Start it in tmux."
    ),
    Reason.EARLY_STOP: Meaning(How.FINISHED, "early stopping"),
}
