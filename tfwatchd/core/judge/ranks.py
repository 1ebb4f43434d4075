"""Which rank the others wait for, where stacks do not show it. One that is held up drives their GPUs to 100%."""

from collections.abc import Iterator, Sequence
from statistics import median

from tfwatchd.core import tuning
from tfwatchd.core.frame import Wait
from tfwatchd.core.frame.missing import (
    all_known,
    at_least,
    at_most,
    known,
)
from tfwatchd.core.history import activity
from tfwatchd.core.judge.usage import Usage


def awaited(ranks: Sequence[Usage]) -> Iterator[Usage]:
    """The surest first."""
    stopped = [rank for rank in ranks if activity.main_wait(rank.reading) is Wait.STOPPED]
    if len(stopped) < len(ranks):
        yield from stopped

    used = sorted((share, index) for index, rank in enumerate(ranks) if (share := known(rank.gpu_ratio)) is not None)
    if used and used[-1][0] >= tuning.BUSY_GPU_RATIO and used[0][0] <= tuning.SLOWED_RATIO * used[-1][0]:
        yield ranks[used[0][1]]

    drawn = sorted((share, index) for index, rank in enumerate(ranks) if (share := known(rank.power_ratio)) is not None)
    if (
        all(rank.gpu_is_busy for rank in ranks)
        and drawn[1:]
        and drawn[-2][0] <= tuning.WAITING_POWER_RATIO * drawn[-1][0]
    ):
        yield ranks[drawn[-1][1]]

    *others, busiest = sorted(ranks, key=_demand_cores)
    if _demand_cores(busiest) >= 2 * max(tuning.WORKING_CORES, median(map(_demand_cores, others))):
        yield busiest

    # Without a GPU, a collective is waited for on a lock.
    odd = [rank for rank in ranks if not at_least(rank.now.main_lock_ratio, 0.6)]
    if len(odd) == 1 and at_most(odd[0].now.main_lock_ratio, 0.4):
        yield odd[0]


def _demand_cores(rank: Usage) -> float:
    return sum(all_known([rank.now.cpu_cores, rank.now.run_queue_cores, rank.now.storage_wait_ratio]))
