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
NOT_KNOWN = "not known"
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
    Share.UNKNOWN: NOT_KNOWN,
}
_CAUSES = {
    **SHARES,
    "blocked_output": "output that nobody read",
    "busy_loop": "an endless loop",
    "cache_thrash": "too little file cache",
    "collective_hang": "a rank that did not join",
    "cpu_affinity": "too few CPUs allowed",
    "cpu_contention": "CPUs used by others",
    "cpu_quota": "the CPU quota",
    "crashed": "a crash",
    "deadlock": "a deadlock",
    "disk_full": "a full disk",
    "empty_queue": "an empty input queue",
    "exit_hang": "a hang at exit",
    "gpu_contention": "a shared GPU",
    "gpu_throttled": "a throttled GPU",
    "idle": "idle GPUs",
    "lock_wait": "waiting for a file lock",
    "network_wait": "waiting for the network",
    "oom_kill": "out of host memory",
    "shm_full": "full shared memory",
    "slow_preprocessing": "slow preprocessing",
    "slow_storage": "slow storage",
    "storage_hang": "storage that hung",
    "straggler": "a slow rank",
    "worker_died": "a worker that died",
}
_OUTCOMES: Mapping[str, str] = {
    Outcome.RUNNING: "running",
    Outcome.FINISHED: "finished",
    Outcome.DIVERGED: "ended with a NaN loss",
    Outcome.DIED: "died",
    Outcome.STALLED: "ended while it was stalled",
    Outcome.STOPPED: "stopped",
}


def shares_in_words(seconds_by_share: Mapping[str, float]) -> str:
    total = sum(seconds_by_share.values())
    return ", ".join(
        f"{seconds / total:.0%} {SHARES.get(name, name)}"
        for name, seconds in Counter(seconds_by_share).most_common()
        if seconds >= 0.005 * total > 0
    )


def cause_in_words(cause: str) -> str:
    return _CAUSES.get(cause, cause)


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


def how_and_why(outcome: str, reason: Reason | None, error: str | None = None) -> tuple[str, str]:
    """Such as "died" and ": out of GPU memory". They stand alone, as in a table."""
    how = _OUTCOMES.get(outcome, NOT_KNOWN)
    if reason == Reason.EARLY_STOP:
        return "stopped early", ""
    if reason == Reason.EXCEPTION and error:
        return how, f": {error}"
    return how, f": {MEANINGS[reason].words}" if reason in MEANINGS else ""


def _how_and_why(account: Account) -> tuple[str, str]:
    """They follow a job's name."""
    how, why = how_and_why(account.outcome, account.reason)
    if account.outcome is Outcome.UNKNOWN:
        return "ended", why or ", but how it ended could not be seen"
    if how == "stopped":
        return "was stopped", why
    return how, why


def at_step(unit: str, step: int, total: int | None) -> str:
    of_total = f" of {total:,} ({percent(step / total)})" if total else ""
    return f"at {unit} {step:,}{of_total}"


def _position(account: Account) -> str:
    return f" {at_step(account.unit, account.step, account.total_steps)}," if account.step else ""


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
