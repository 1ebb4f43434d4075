"""Shares a limit between users."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

T = TypeVar("T")


def in_turns(items: Iterable[T], user_of: Callable[[T], Hashable]) -> list[T]:
    """Each user's first, then each user's second, and so on. A cut then costs the user who has the most."""
    counts: Counter[Hashable] = Counter()

    def turn(item: T) -> int:
        user = user_of(item)
        counts[user] += 1
        return counts[user]

    return sorted(items, key=turn)
