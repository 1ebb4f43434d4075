"""Accounts in words."""

from collections import Counter
from collections.abc import Mapping, Sequence

from tfwatchd.core.accounts.account import LOST, Account, Outcome, Share
from tfwatchd.core.frame import Reason
from tfwatchd.core.reasons import MEANINGS
from tfwatchd.core.text import duration, number
from tfwatchd.views.text import count, percent

# Any job rests for a moment as it starts and ends.
MIN_LOST_SECONDS = 30
MIN_LOST_RATIO = 0.02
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
    Outcome.DIVERGED: "ended with a NaN loss",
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


def headline(attempts: Sequence[Account], place: str = "", restarts: int = 0) -> str:
    """How a job ended. `place` follows its name."""
    last = attempts[-1]
    lasted = duration(last.seen - min(attempt.started for attempt in attempts))
    again = f" and {count(restarts, 'restart')}" if restarts else ""
    how, why = _how_and_why(last)
    return f"{last.name}{place} {how}{_position(last)} after {lasted}{again}{why}."


def ending(account: Account, wall_time: float) -> str:
    """The same for a list, such as "died 2 h ago: out of GPU memory"."""
    how, why = _how_and_why(account)
    ago = f"{duration(max(0, wall_time - account.seen))} ago"
    if account.outcome is Outcome.DIVERGED:
        return f"ended {ago} with a NaN loss, from {account.unit} {account.not_finite_step:,}"
    return f"{how} {ago}{why}"


def _how_and_why(account: Account) -> tuple[str, str]:
    how = _OUTCOMES.get(account.outcome, "ended")
    if account.reason is Reason.EARLY_STOP:
        return "stopped early", ""
    if account.reason:
        return how, f": {MEANINGS[account.reason].words}"
    return how, ", but how it ended could not be seen" if account.outcome is Outcome.UNKNOWN else ""


def _position(account: Account) -> str:
    if not account.step:
        return ""
    total = account.total_steps
    of_total = f" of {total:,} ({percent(account.step / total)})" if total else ""
    return f" at {account.unit} {account.step:,}{of_total},"


def figures(attempts: Sequence[Account]) -> str:
    """Its last loss, its newest checkpoint, and the time that it lost."""
    last = attempts[-1]
    return " ".join(filter(None, [_loss(last), _checkpoint(last), _lost_time(attempts)]))


def _loss(account: Account) -> str:
    if account.not_finite_step is not None:
        return f"The loss was not finite from {account.unit} {account.not_finite_step:,}."
    return "" if account.loss is None else f"Last loss {account.loss:.4g}."


def _checkpoint(account: Account) -> str:
    if not account.checkpoint:
        return ""
    # A job that is not cut off may save as it goes, too late to be seen.
    if account.outcome not in (Outcome.DIED, Outcome.STALLED) or account.unsaved_seconds < 1:
        return f"The newest checkpoint that was seen is {account.checkpoint}."
    lost = f"so {duration(account.unsaved_seconds)} of work is lost"
    if account.checkpoint_step is None:
        return f"The newest checkpoint is {account.checkpoint}, {lost}."
    step = f"{account.unit} {account.checkpoint_step:,}"
    return f"The newest checkpoint is from {step}, {lost}. It is {account.checkpoint}."


def _lost_time(attempts: Sequence[Account]) -> str:
    seconds = sum((Counter(attempt.seconds_by_share) for attempt in attempts), Counter[str]())
    noticeable = max(MIN_LOST_SECONDS, MIN_LOST_RATIO * seconds.total())
    lost = [
        f"{duration(part)} {SHARES[name]}"
        for name, part in seconds.most_common()
        if name in LOST and part >= noticeable
    ]
    return f"Time lost: {', '.join(lost)}." if lost else ""


def advice(account: Account) -> str:
    if account.outcome is Outcome.DIVERGED:
        return "Resume from before the NaN, with a lower learning rate or gradient clipping."
    return (account.reason and MEANINGS[account.reason].advice) or ""
