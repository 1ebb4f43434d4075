"""A reading that could not be taken."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Missing:
    """Has no arithmetic and no order, so that it can never pass for a zero."""

    reason: str


UNREAD = Missing("not read")
Reading = float | Missing


def known(value: T | Missing) -> T | None:
    return None if isinstance(value, Missing) else value


def known_or(value: Reading, default: float) -> float:
    """For a term of a sum or of a limit. The caller says which value is no evidence."""
    return default if isinstance(value, Missing) else value


def at_least(value: Reading, threshold: float) -> bool:
    """A missing reading is no evidence, so it is neither at least nor at most anything."""
    return not isinstance(value, Missing) and value >= threshold


def at_most(value: Reading, threshold: float) -> bool:
    return not isinstance(value, Missing) and value <= threshold


def within(value: Reading, lowest: float, highest: float) -> bool:
    return not isinstance(value, Missing) and lowest <= value <= highest


def ratio(part: Reading, whole: Reading) -> Reading:
    if isinstance(part, Missing):
        return part
    if isinstance(whole, Missing):
        return whole
    return part / whole if whole > 0 else Missing("nothing to compare with")


def growth(before: Reading, after: Reading) -> Reading:
    if isinstance(before, Missing):
        return before
    if isinstance(after, Missing):
        return after
    return after - before if after >= before else Missing("the counter went down")


def first_known(*readings: Reading) -> Reading:
    return next((reading for reading in readings if not isinstance(reading, Missing)), readings[-1])


def all_known(readings: Iterable[Reading]) -> list[float]:
    return [reading for reading in readings if not isinstance(reading, Missing)]


def total(readings: Collection[Reading]) -> Reading:
    """Missing if any of them is."""
    values = all_known(readings)
    return sum(values) if len(values) == len(readings) else Missing("a part of it is missing")
