"""Keeps a part of a dictionary."""

from collections.abc import Container, Mapping
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


def only(items: Mapping[K, V], keys: Container[K]) -> dict[K, V]:
    return {key: value for key, value in items.items() if key in keys}


def drop_oldest(items: dict[K, V], limit: int) -> None:
    """In place, until at most `limit` are left."""
    while len(items) > limit:
        del items[next(iter(items))]
