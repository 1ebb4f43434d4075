"""The job's exit status says that it failed."""

from signal import Signals

from tfwatchd.core.case import Explanation

# Ctrl-C, and what `kill` and schedulers send: somebody meant it.
_ASKED_TO_STOP = (Signals.SIGINT, Signals.SIGTERM)
_SHELL_SIGNAL_BASE = 128


def explain(wait_status: int) -> Explanation | None:
    signal_number, code = wait_status & 0x7F, wait_status >> 8 & 0xFF
    if wait_status == 0 or (signal_number or code - _SHELL_SIGNAL_BASE) in _ASKED_TO_STOP:
        return None
    remedy = "Read the end of the job's output, then resume from its last checkpoint."
    if not signal_number:
        return Explanation("crashed", "crashed", f"exited with status {code}", remedy)
    name = next((each.name for each in Signals if each == signal_number), f"signal {signal_number}")
    if signal_number == Signals.SIGKILL:
        remedy = "If nobody killed it, look for the out-of-memory killer in journalctl -k, or for a time limit."
    return Explanation("crashed", f"was killed by {name}", f"ended on {name}", remedy)
