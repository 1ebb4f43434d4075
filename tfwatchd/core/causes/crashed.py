"""The job's exit status or its traceback says that it failed. Its reason says how."""

from signal import Signals

from tfwatchd.core.causes import oom_kill
from tfwatchd.core.causes.explanation import Explanation, of_reason
from tfwatchd.core.frame import Reason
from tfwatchd.core.history import exits
from tfwatchd.core.judge.case import Case

# The error shows at the job's next call to the GPU, and its exit takes a while more.
GPU_ERROR_SECONDS = 60
BY_SIGNAL: dict[int, Reason] = {
    Signals.SIGINT: Reason.INTERRUPTED,
    Signals.SIGTERM: Reason.TERMINATED,
    Signals.SIGHUP: Reason.TERMINATED,
    Signals.SIGKILL: Reason.KILLED,
    Signals.SIGSEGV: Reason.SEGFAULT,
}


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
    found = printed or Reason.EXCEPTION
    # An error in C++ ends in SIGABRT. Before any other signal, an exception in the output was probably caught.
    if exits.signal_of(status) and found.label is Reason.EXCEPTION:
        return Reason.SIGNAL
    return found


def by_signal(found: Reason, signal: int) -> Reason:
    """The same, but more exact than an alert's label."""
    return BY_SIGNAL.get(signal, found) if found is Reason.SIGNAL or signal == Signals.SIGKILL else found


def explain(case: Case) -> Explanation:
    return of_reason("crashed", by_signal(reason(case), case.exit_signal), gpu_error(case))
