"""A job's time as stretches. The judge needs a while to be sure of a phase, so the last ones can be named anew."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from tfwatchd.core.accounts.account import LOST, Account, Share

MAX_STRETCHES = 64


class Use(NamedTuple):
    share: Share
    cause: str = ""
    ratio: float = 1  # of the time; the rest is training


class Stretch(NamedTuple):
    use: Use
    seconds: float
    gpus: float


def _added(account: Account, stretches: list[Stretch]) -> Account:
    lost = Counter(account.lost_gpu_seconds)
    of_gpus = Counter(account.gpu_seconds_by_share)
    in_all = Counter(account.seconds_by_share)
    for (share, cause, ratio), seconds, gpus in stretches:
        for name, part in ((share.value, ratio * seconds), (Share.TRAINING.value, (1 - ratio) * seconds)):
            in_all.update({name: part})
            of_gpus.update({name: part * gpus})
        if share in LOST:
            lost.update({cause or share.value: ratio * seconds * gpus})
    return replace(account, lost_gpu_seconds=+lost, gpu_seconds_by_share=+of_gpus, seconds_by_share=+in_all)


def _rounded(by_name: Mapping[str, float]) -> dict[str, float]:
    return {name: rounded for name, seconds in by_name.items() if (rounded := round(seconds, 1))}


class Timeline:
    def __init__(self, settled: Account) -> None:
        self._settled = settled
        self._stretches = list[Stretch]()

    def add(self, use: Use, seconds: float, gpus: float, lasted_seconds: float = 0) -> None:
        """`lasted_seconds` is for how long that use has gone on, by today's knowledge."""
        stretches = self._stretches
        last = stretches[-1] if stretches else None
        if last and (last.use, last.gpus) == (use, gpus):
            stretches[-1] = last._replace(seconds=last.seconds + seconds)
            return
        if last and last.use[:2] != use[:2]:
            self._rename(use, lasted_seconds - seconds)
        stretches.append(Stretch(use, seconds, gpus))
        if len(stretches) > MAX_STRETCHES:
            self._settled = _added(self._settled, [stretches.pop(0)])

    def _rename(self, use: Use, seconds: float) -> None:
        renamed = []
        while seconds > 0 and self._stretches and self._stretches[-1].use.share is not Share.UNKNOWN:
            last = self._stretches.pop()
            if last.seconds > seconds:
                self._stretches.append(last._replace(seconds=last.seconds - seconds))
            own = use._replace(ratio=max(use.ratio, last.use.ratio)) if last.use.share is use.share else use
            renamed.append(Stretch(own, min(seconds, last.seconds), last.gpus))
            seconds -= last.seconds
        self._stretches += reversed(renamed)

    def fill(self, account: Account) -> Account:
        total = _added(self._settled, self._stretches)
        of_gpus = _rounded(total.gpu_seconds_by_share)
        return replace(
            account,
            gpu_seconds=round(sum(of_gpus.values()), 1),
            lost_gpu_seconds=_rounded(total.lost_gpu_seconds),
            gpu_seconds_by_share=of_gpus,
            seconds_by_share=_rounded(total.seconds_by_share),
        )
