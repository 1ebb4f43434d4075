"""An account's sums for each part of its job's life, so that a period can take only its own share."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

from tfwatchd.core.accounts.account import LOST, Share, Sums

NOTHING = Sums({}, {}, {}, {})
# Neighbours are joined up to an hour, or up to this part of their age, so that a job of a month has some fifty parts.
JOINED_SECONDS = 3600
JOINED_AGE_RATIO = 1 / 8


def times(seconds_by_name: Mapping[str, float], factor: float) -> dict[str, float]:
    return {name: part for name, seconds in seconds_by_name.items() if (part := round(factor * seconds, 2))}


def _add_up(first: Mapping[str, float], second: Mapping[str, float]) -> dict[str, float]:
    return times(Counter(first) + Counter(second), 1)


def plus(first: Sums, second: Sums) -> Sums:
    return Sums(*map(_add_up, first, second))


def fields(parts: Iterable[Sums]) -> dict[str, Any]:
    """Those of an account that is made of these parts."""
    total = reduce(plus, parts, NOTHING)
    return total._asdict() | {"gpu_seconds": round(sum(total.gpu_seconds_by_share.values()), 2)}


def joined(parts: Sequence[Sums]) -> list[Sums]:
    newest_first = [parts[-1]]
    age = 0.0
    for part in reversed(parts[:-1]):
        newer = newest_first[-1]
        if part.seconds + newer.seconds <= max(JOINED_SECONDS, JOINED_AGE_RATIO * age):
            newest_first[-1] = plus(part, newer)
        else:
            age += newer.seconds
            newest_first.append(part)
    return newest_first[::-1]


def last(parts: Sequence[Sums], seconds: float) -> list[Sums]:
    """Those of the last `seconds`. Within a part, each use is taken to be spread evenly."""
    kept = list[Sums]()
    for part in reversed(parts):
        if part.seconds > seconds:
            return [Sums(*(times(table, seconds / part.seconds) for table in part)), *kept]
        kept.insert(0, part)
        seconds -= part.seconds
    return kept


def lost_seconds(account: Mapping[str, Any]) -> Any:
    """Format 2 has the causes only in GPU time, and called each rest idle, even with no GPU."""
    if stored := account.get("lost_seconds"):
        return stored
    by_share = account["seconds_by_share"]
    if held := account["gpu_seconds"]:
        return times(account["lost_gpu_seconds"], sum(by_share.values()) / held)
    return {share: by_share[share] for share in by_share.keys() & (LOST - {Share.IDLE})}


def parts_of(account: Mapping[str, Any]) -> list[Sums]:
    whole = (
        account["seconds_by_share"],
        account["gpu_seconds_by_share"],
        lost_seconds(account),
        account["lost_gpu_seconds"],
    )
    return list(map(Sums._make, account.get("parts") or [whole]))
