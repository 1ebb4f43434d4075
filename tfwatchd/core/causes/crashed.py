"""The job's exit status or its traceback says that it failed. Its reason says how."""

from signal import Signals

from tfwatchd.core.causes import oom_kill
from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame import Reason
from tfwatchd.core.history import exits
from tfwatchd.core.judge.case import Case

# The error shows at the job's next call to the GPU, and its exit takes a while more.
GPU_ERROR_SECONDS = 60


def gpu_error(case: Case) -> str:
    is_recent = case.age_of(case.job.exits.gpu_error_monotonic_seconds) <= GPU_ERROR_SECONDS
    return case.job.exits.gpu_error if is_recent else ""


def reason(case: Case) -> Reason:
    printed = case.exit.reason if case.exit else None
    status = case.wait_status
    if status is None:
        return printed if printed and not oom_kill.explain(case) else Reason.SIGNAL
    if exits.signal_of(status) == Signals.SIGKILL:
        return Reason.SIGNAL
    if gpu_error(case) and printed is not Reason.GPU_OOM:
        return Reason.CUDA_ERROR
    return by_status_and_output(status, printed)


def by_status_and_output(status: int, printed: Reason | None) -> Reason:
    # An error in C++ ends in SIGABRT. Before any other signal, an exception in the output was probably caught.
    if exits.signal_of(status) and printed in (None, Reason.EXCEPTION):
        return Reason.SIGNAL
    return printed or Reason.EXCEPTION


def explain(case: Case) -> Explanation:
    because = ""
    remedy = "Read the end of the job's output, then resume from its last checkpoint."
    if (found := reason(case)) is Reason.GPU_OOM:
        because = "it ran out of GPU memory"
        remedy = "Use a smaller batch, or gradient checkpointing. Look for other jobs on its GPU."
    elif found is Reason.CUDA_ERROR:
        because = "a call to its GPU failed"
        remedy = "Look for a label or an index that is out of range. CUDA_LAUNCH_BLOCKING=1 shows the line."
        remedy += " If it fails on only one GPU, suspect that GPU."
    elif found is Reason.COLLECTIVE_TIMEOUT:
        because = "it waited too long for another rank"
        remedy = "Find the rank that hung or died first, which may be on another host."
        remedy += " If one rank has long work of its own, raise the timeout of the process group."
    elif case.exit_signal == Signals.SIGKILL:
        remedy = "If nobody killed it, look for a scheduler's time limit, systemd-oomd or earlyoom."
    elif found is Reason.SIGNAL:
        remedy = "Native code failed. Read the end of its output, or run it with PYTHONFAULTHANDLER=1 to see the line."
    return Explanation("crashed", because, gpu_error(case), remedy)
