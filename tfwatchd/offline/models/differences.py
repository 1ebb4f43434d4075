"""Pairs two models' tensors, and says how far their outputs are apart."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfwatchd.offline.models.model import Arrays, spelled

_ALONE = {"problem": "Only one of the models has this output."}


def pair(names: Sequence[str], others: Sequence[str], suits: Callable[[str, str], bool]) -> dict[str, str]:
    """By name, and the rest in order among those whose shapes suit."""
    pairs = {name: name for name in names if name in others}
    for name in names:
        for other in others:
            if name not in pairs and other not in pairs.values() and suits(name, other):
                pairs[name] = other
    return pairs


def of(results: Sequence[Arrays], others: Sequence[Arrays], problem: str = "") -> list[dict[str, Any]]:
    first = results[0]
    second = others[0]
    pairs = pair(list(first), list(second), lambda name, other: _sizes(first[name]) == _sizes(second[other]))
    unpaired = [name for name in second if name not in pairs.values()]
    if len(first) == len(second) == len(pairs) + 1:  # the last two belong together, whatever their shapes
        (last,) = first.keys() - pairs.keys()
        pairs[last] = unpaired.pop()

    def outcome(name: str) -> dict[str, Any]:
        if name not in pairs:
            return _ALONE
        if problem:
            return {"problem": problem}
        return _gap([result[name] for result in results], [result[pairs[name]] for result in others])

    entries = [{"name": name, "other_name": pairs.get(name), **outcome(name)} for name in first]
    return entries + [{"name": None, "other_name": name, **_ALONE} for name in unpaired]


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
    gap = float(np.abs(a[finite] - b[finite]).max(initial=0))
    largest = float(np.abs([a[finite], b[finite]]).max(initial=0))
    agreement = None
    if values[0].dtype.kind == "f" and values[0].ndim and values[0].shape[-1] > 1 and finite.any():
        same = [x.argmax(-1) == y.reshape(x.shape).argmax(-1) for x, y in zip(values, others, strict=True) if x.size]
        agreement = float(np.concatenate(same, axis=None).mean())
    return {
        "max_abs_difference": gap,
        "max_relative_difference": gap / largest if largest else 0.0,
        "top1_agreement_ratio": agreement,
    }
