"""A job's time as stretches. The judge needs a while to be sure of a phase, so the last ones can be named anew."""

from dataclasses import asdict, replace
from typing import NamedTuple

from tfwatchd.core.accounts import sums
from tfwatchd.core.accounts.account import LOST, Account, Share, Sums

MAX_STRETCHES = 64


class Use(NamedTuple):
    share: Share
    cause: str = "unknown"
    ratio: float = 1  # of the time; the rest is training


UNSEEN = Use(Share.UNKNOWN)


def _is_final(use: Use) -> bool:
    """Nothing that is seen later can name it anew. After a hang, the rates and the log still look slow for a while."""
    return use == UNSEEN or use.share is Share.STALLED


class Stretch(NamedTuple):
    use: Use
    seconds: float
    gpus: float

    def summed(self) -> Sums:
        share, cause, ratio = self.use
        used = ratio * self.seconds
        by_share = {Share.TRAINING.value: self.seconds - used, share.value: used}
        name = share.value if cause == "unknown" else cause
        lost = {name: used} if share in LOST else {}
        return Sums(
            sums.times(by_share, 1), sums.times(by_share, self.gpus), sums.times(lost, 1), sums.times(lost, self.gpus)
        )


class Timeline:
    def __init__(self, settled: Account) -> None:
        self._settled = sums.parts_of(asdict(settled))
        self._stretches = [Stretch(UNSEEN, 0, 0)]

    def add(self, use: Use, seconds: float, gpus: float, lasted_seconds: float = 0) -> None:
        """`lasted_seconds` is for how long that use has gone on, by today's knowledge."""
        stretches = self._stretches
        last = stretches[-1]
        if (last.use, last.gpus) == (use, gpus):
            stretches[-1] = last._replace(seconds=last.seconds + seconds)
            return
        if last.use[:2] != use[:2]:
            self._rename(use, lasted_seconds - seconds)
        stretches.append(Stretch(use, seconds, gpus))
        if len(stretches) > MAX_STRETCHES:
            self._settled = sums.joined([*self._settled, stretches.pop(0).summed()])

    def _rename(self, use: Use, seconds: float) -> None:
        renamed = []
        while seconds > 0 and self._stretches and not _is_final(self._stretches[-1].use):
            last = self._stretches.pop()
            if last.seconds > seconds:
                self._stretches.append(last._replace(seconds=last.seconds - seconds))
            own = use._replace(ratio=max(use.ratio, last.use.ratio)) if last.use.share is use.share else use
            renamed.append(Stretch(own, min(seconds, last.seconds), last.gpus))
            seconds -= last.seconds
        self._stretches += reversed(renamed)

    def fill(self, account: Account) -> Account:
        # Only a step shows that the time before it was a start.
        names = {} if account.step else {Use(Share.STARTUP): UNSEEN}
        latest = (stretch._replace(use=names.get(stretch.use, stretch.use)).summed() for stretch in self._stretches)
        parts = sums.joined([*self._settled, *latest])
        return replace(account, **sums.fields(parts), parts=tuple(parts))
