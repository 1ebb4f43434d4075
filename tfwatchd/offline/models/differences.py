"""Pairs two models' tensors, and says how far their outputs are apart."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfwatchd.offline.models.model import Arrays, spelled


def pair(names: Sequence[str], others: Sequence[str], suits: Callable[[str, str], bool]) -> dict[str, str]:
    """By name, and the rest in order among those whose shapes suit."""
    pairs = {name: name for name in names if name in others}
    for name in names:
        free = [other for other in others if other not in pairs.values()]
        if name not in pairs and (other := next((candidate for candidate in free if suits(name, candidate)), None)):
            pairs[name] = other
    return pairs


def of(results: Sequence[Arrays], others: Sequence[Arrays], problem: str = "") -> list[dict[str, Any]]:
    first = results[0]
    second = others[0]
    pairs = pair(list(first), list(second), lambda name, other: _sizes(first[name]) == _sizes(second[other]))
    only_first = [name for name in first if name not in pairs]
    only_second = [name for name in second if name not in pairs.values()]
    if len(only_first) == len(only_second) == 1:
        pairs[only_first.pop()] = only_second.pop()
    entries: list[dict[str, Any]] = []
    for name in first:
        if name in pairs:
            values = [result[name] for result in results]
            other_values = [result[pairs[name]] for result in others]
            outcome = {"problem": problem} if problem else _gap(values, other_values)
            entries.append({"name": name, "other_name": pairs[name]} | outcome)
    alone = {"name": None, "other_name": None, "problem": "Only one of the models has this output."}
    entries += [alone | {"name": name} for name in only_first]
    entries += [alone | {"other_name": name} for name in only_second]
    return entries


def _sizes(value: Any) -> tuple[int, ...]:
    return tuple(size for size in value.shape if size != 1)


def is_text(value: Any) -> bool:
    return bool(value.dtype.kind in "OSU")


def numbers(value: Any) -> Any:
    return value.astype(np.complex128 if value.dtype.kind == "c" else np.float64)


def _gap(values: list[Any], others: list[Any]) -> dict[str, Any]:
    for value, other in zip(values, others, strict=True):
        if _sizes(value) != _sizes(other):
            return {"problem": f"The shapes differ: [{spelled(value.shape)}] and [{spelled(other.shape)}]."}
    a = np.concatenate(values, axis=None)
    b = np.concatenate(others, axis=None)
    if is_text(a) or is_text(b):
        if a.tolist() != b.tolist():
            return {"problem": "The output is text, and it differs."}
        a = b = np.zeros(1)
    a = numbers(a)
    b = numbers(b)
    if broken := int(np.isnan(a).any()) + int(np.isnan(b).any()):
        return {"problem": f"{'Both models give' if broken == 2 else 'One of the models gives'} NaN."}
    finite = np.isfinite(a) & np.isfinite(b)
    if (a[~finite] != b[~finite]).any():
        return {"problem": "One of the models gives infinity where the other does not."}
    a = a[finite]
    b = b[finite]
    gap = float(np.abs(a - b).max(initial=0))
    largest = float(max(np.abs(a).max(initial=0), np.abs(b).max(initial=0)))
    agreement = None
    if values[0].dtype.kind == "f" and values[0].ndim and values[0].shape[-1] > 1:
        same = [x.argmax(-1) == y.reshape(x.shape).argmax(-1) for x, y in zip(values, others, strict=True) if x.size]
        agreement = float(np.concatenate(same, axis=None).mean()) if a.size else None
    return {
        "max_abs_difference": gap,
        "max_relative_difference": gap / largest if largest else 0.0,
        "top1_agreement_ratio": agreement,
    }
