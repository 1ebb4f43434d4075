"""Accounts in words."""

from collections import Counter
from collections.abc import Mapping, Sequence

from tfwatchd.core.accounts.account import Account, Outcome, Share
from tfwatchd.core.text import duration, number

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
    Share.UNKNOWN: "not seen",
}
_OUTCOMES = {
    Outcome.FINISHED: "finished",
    Outcome.DIED: "died",
    Outcome.STALLED: "was ended while it was stalled",
    Outcome.STOPPED: "was stopped",
}


def shares_in_words(seconds: Mapping[str, float]) -> str:
    total = sum(seconds.values())
    parts = sorted(seconds.items(), key=lambda each: -each[1])
    return ", ".join(
        f"{each / total:.0%} {SHARES.get(name, name)}" for name, each in parts if each >= 0.005 * total > 0
    )


def gpu_time(seconds: float) -> str:
    return f"{number(seconds / 3600)} GPU-hours" if seconds >= 3600 else f"{number(seconds / 60)} GPU-minutes"


def in_words(attempts: Sequence[Account], restarts: int = 0) -> tuple[str, str]:
    """How a job ended, and where its time went."""
    last, seconds = max(attempts, key=lambda each: each.seen), Counter[str]()
    for each in attempts:
        seconds.update(each.seconds_by_share)
    lasted = duration(last.seen - min(each.started for each in attempts))
    again = f" and {restarts} restart{'s' * (restarts > 1)}" if restarts else ""
    # The steps since the last sample are not known, unless it made none.
    step = f" at step {last.step:,}," if last.step and last.outcome is Outcome.STALLED else ""
    summary = f"{last.name} {_OUTCOMES.get(last.outcome, 'ended')}{step} after {lasted}{again}."
    held, lost = sum(each.gpu_seconds for each in attempts), sum(sum(e.lost_gpu_seconds.values()) for e in attempts)
    cost = f" It lost {lost / held:.0%} of its {gpu_time(held)}." if held else ""
    return summary, f"Its time: {shares_in_words(seconds) or 'too short to tell'}.{cost}"
