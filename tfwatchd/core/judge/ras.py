"""When NCCL's RAS is asked which rank a job waits for, and its answer in words. It decides no alert."""

from collections.abc import Iterable

from tfwatchd.core.frame import JobReading
from tfwatchd.core.frame.missing import Missing
from tfwatchd.core.frame.ras import Laggard
from tfwatchd.core.judge.case import Case

# Each query goes to every process of the job, from each of its hosts, so they grow rarer as a wait goes on.
AGAIN_RATIO = 1 / 4


def next_to_ask(cases: Iterable[Case]) -> JobReading | None:
    """One job at a time. None is due again at once, so the others get their turn."""
    return next((case.job.reading for case in cases if _is_due(case)), None)


def _is_due(case: Case) -> bool:
    reading = case.job.reading
    waited = case.verdict.idle_seconds
    seconds = max(case.thresholds.stall_seconds / 2, AGAIN_RATIO * waited)
    age = case.age_of(case.job.last_ras.monotonic_seconds)
    return bool(reading.ranks or reading.owner.group) and min(waited, age) >= seconds


def _is_of_this_wait(case: Case) -> bool:
    return case.age_of(case.job.last_ras.monotonic_seconds) < case.verdict.idle_seconds


def awaited(case: Case) -> str:
    """Empty unless two answers in a row agree, since a healthy job's counts differ at any one moment."""
    lag = case.job.last_ras.lag
    if isinstance(lag, Missing) or lag.first is None or lag != case.job.earlier_ras.lag or not _is_of_this_wait(case):
        return ""
    rank = lag.first
    others = f", like {lag.count - 1:,} more" if lag.count > 1 else ""
    return f"NCCL reports that rank {rank.rank} of {rank.size} (pid {rank.pid} on {rank.host}) {_state(rank)}{others}"


def _state(rank: Laggard) -> str:
    if rank.is_dead:
        return "is dead"
    return "does not answer" if rank.launched_total is None else "is behind"


def sentence(case: Case) -> str:
    """For `explain`, which also says why no rank is named."""
    if not _is_of_this_wait(case):
        return ""
    lag = case.job.last_ras.lag
    if isinstance(lag, Missing):
        return f"NCCL's RAS cannot say which rank is behind: {lag.reason}."
    words = awaited(case) or "NCCL reports no rank that stays behind"
    return f"{words}."
