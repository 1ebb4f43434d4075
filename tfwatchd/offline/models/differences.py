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
        if name not in pairs and (other := next((each for each in free if suits(name, each)), None)):
            pairs[name] = other
    return pairs


def of(results: Sequence[Arrays], others: Sequence[Arrays], problem: str = "") -> list[dict[str, Any]]:
    first, second = results[0], others[0]
    pairs = pair(list(first), list(second), lambda name, other: _sizes(first[name]) == _sizes(second[other]))
    left = [name for name in first if name not in pairs], [name for name in second if name not in pairs.values()]
    if len(left[0]) == len(left[1]) == 1:
        pairs[left[0].pop()] = left[1].pop()
    entries: list[dict[str, Any]] = []
    for name in filter(pairs.__contains__, first):
        sides = [each[name] for each in results], [each[pairs[name]] for each in others]
        entries.append({"name": name, "other_name": pairs[name]} | ({"problem": problem} if problem else _gap(*sides)))
    alone = {"name": None, "other_name": None, "problem": "Only one of the models has this output."}
    return entries + [alone | {key: name} for key, names in zip(alone, left, strict=False) for name in names]


def _sizes(value: Any) -> tuple[int, ...]:
    return tuple(each for each in value.shape if each != 1)


def is_text(value: Any) -> bool:
    return bool(value.dtype.kind in "OSU")


def numbers(value: Any) -> Any:
    return value.astype(np.result_type(np.float64, value.dtype) if value.dtype.kind == "c" else np.float64)


def _gap(values: list[Any], others: list[Any]) -> dict[str, Any]:
    for value, other in zip(values, others, strict=True):
        if _sizes(value) != _sizes(other):
            return {"problem": f"The shapes differ: [{spelled(value.shape)}] and [{spelled(other.shape)}]."}
    a, b = (np.concatenate([each.ravel() for each in side]) for side in (values, others))
    if is_text(a) or is_text(b):
        if a.tolist() != b.tolist():
            return {"problem": "The output is text, and it differs."}
        a = b = np.zeros(1)
    a, b = numbers(a), numbers(b)
    if broken := sum(bool(np.isnan(each).any()) for each in (a, b)):
        return {"problem": f"{'Both models give' if broken == 2 else 'One of the models gives'} NaN."}
    finite = np.isfinite(a) & np.isfinite(b)
    if (a[~finite] != b[~finite]).any():
        return {"problem": "One of the models gives infinity where the other does not."}
    a, b = a[finite], b[finite]
    gap, largest = float(np.abs(a - b).max(initial=0)), float(max(np.abs(each).max(initial=0) for each in (a, b)))
    agreement = None
    if values[0].dtype.kind == "f" and values[0].ndim and values[0].shape[-1] > 1:
        same = [x.argmax(-1) == y.reshape(x.shape).argmax(-1) for x, y in zip(values, others, strict=True) if x.size]
        agreement = float(np.concatenate([np.ravel(each) for each in same]).mean()) if a.size else None
    return {
        "max_abs_difference": gap,
        "max_relative_difference": gap / largest if largest else 0.0,
        "top1_agreement_ratio": agreement,
    }
