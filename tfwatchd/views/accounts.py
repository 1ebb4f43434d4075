"""Accounts in words."""

from collections import Counter
from collections.abc import Mapping, Sequence

from tfwatchd.core.accounts.account import Account, Outcome, Share
from tfwatchd.core.text import duration, number
from tfwatchd.views.text import count

SHARES: Mapping[str, str] = {
    Share.TRAINING: "training",
    Share.STARTUP: "starting up",
    Share.OTHER_WORK: "evaluating and saving",
    Share.INPUT_WAIT: "waiting for input",
    Share.SLOWED: "slowed down",
    Share.STALLED: "stalled",
    Share.IDLE: "idle",
    Share.DIVERGED: "diverged",
    Share.REPEATED: "making steps again",
    Share.UNKNOWN: "not known",
}
_OUTCOMES = {
    Outcome.FINISHED: "finished",
    Outcome.DIED: "died",
    Outcome.STALLED: "was ended while it was stalled",
    Outcome.STOPPED: "was stopped",
}


def shares_in_words(seconds_by_share: Mapping[str, float]) -> str:
    total = sum(seconds_by_share.values())
    return ", ".join(
        f"{seconds / total:.0%} {SHARES.get(name, name)}"
        for name, seconds in Counter(seconds_by_share).most_common()
        if seconds >= 0.005 * total > 0
    )


def gpu_time(seconds: float) -> str:
    return f"{number(seconds / 3600)} GPU-hours" if seconds >= 3600 else f"{number(seconds / 60)} GPU-minutes"


def in_words(attempts: Sequence[Account], restarts: int = 0) -> tuple[str, str]:
    """How a job ended, and where its time went."""
    last = max(attempts, key=lambda attempt: attempt.seen)
    lasted = duration(last.seen - min(attempt.started for attempt in attempts))
    again = f" and {count(restarts, 'restart')}" if restarts else ""
    # The steps since the last sample are not known, unless it made none.
    step = f" at step {last.step:,}," if last.step and last.outcome is Outcome.STALLED else ""
    summary = f"{last.name} {_OUTCOMES.get(last.outcome, 'ended')}{step} after {lasted}{again}."
    seconds = Counter[str]()
    held = 0.0
    lost = 0.0
    for attempt in attempts:
        seconds.update(attempt.seconds_by_share)
        held += attempt.gpu_seconds
        lost += sum(attempt.lost_gpu_seconds.values())
    cost = f" It lost {lost / held:.0%} of its {gpu_time(held)}." if held else ""
    return summary, f"Its time: {shares_in_words(seconds) or 'too short to tell'}.{cost}"
