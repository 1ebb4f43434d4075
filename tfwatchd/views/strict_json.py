"""JSON that every parser takes: what is not finite is text, and what is missing is null."""

import json
import math
from collections.abc import Mapping
from typing import Any

from tfwatchd.core.frame.missing import Missing

_NOT_FINITE = {math.inf: "+Inf", -math.inf: "-Inf"}


def encode(document: Mapping[str, Any]) -> bytes:
    return json.dumps(document, allow_nan=False).encode() + b"\n"


def pretty(document: Mapping[str, Any]) -> str:
    return json.dumps(strict(document), indent=2, allow_nan=False)


def strict(value: Any) -> Any:
    if type(value) in (str, int):  # most are
        return value
    if isinstance(value, Mapping):
        return {name: strict(member) for name, member in value.items()}
    if isinstance(value, list):
        return list(map(strict, value))
    if isinstance(value, float) and not math.isfinite(value):
        return _NOT_FINITE.get(value, "NaN")
    return None if isinstance(value, Missing) else value
