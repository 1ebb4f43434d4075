"""What the user asks of a model, and what comes back."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tfwatchd.core.errors import BadSettings


@dataclass(frozen=True)
class Request:
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    runs: int | None = None
    logdir: str = ""


@dataclass(frozen=True)
class Measured:
    document: dict[str, Any]
    traces: list[bytes]


def short(tensor: str) -> str:
    """A node's first tensor goes by the node's name."""
    return tensor.removesuffix(":0")


def shapes(request: Request) -> dict[str, tuple[int, ...]]:
    found = {}
    for text in request.inputs:
        name, _, shape = text.rpartition("=")
        sizes = re.split("[,x]", bare) if (bare := shape.strip("[](), ")) else []
        if not name or not all(re.fullmatch(r" *[1-9][0-9]{0,29} *", size) for size in sizes):
            raise BadSettings(f"--input {text!r} is not NAME=SHAPE with sizes above 0, such as image=1,224,224,3")
        found[short(name)] = tuple(map(int, sizes))
    return found
