"""The job's /dev/shm, through which loader workers hand over their batches, is full."""

from signal import Signals

from tfwatchd.core.causes.explanation import Explanation, of_reason
from tfwatchd.core.frame import Reason
from tfwatchd.core.frame.missing import known
from tfwatchd.core.judge import bottlenecks
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import size

# SIGBUS also comes from a mapped file that was cut short. With less room than this, a few batches fill it unseen.
LITTLE_ROOM_BYTES = 1 << 30


def explain(case: Case) -> Explanation | None:
    if (space := known(case.job.reading.shared_memory)) is None:
        return None
    if not (
        bottlenecks.shm_is_full(case) or (case.got_signal(Signals.SIGBUS) and space.free_bytes < LITTLE_ROOM_BYTES)
    ):
        return None
    figures = f"/dev/shm had {size(space.free_bytes)} of {size(space.total_bytes)} free in the last sample"
    return of_reason("shm_full", Reason.SHM_FULL, figures)
