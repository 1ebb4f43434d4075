"""What the user asks of a model, and what comes back."""

import difflib
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tfwatchd.core.errors import BadSettings
from tfwatchd.core.text import listed
from tfwatchd.offline.models.files import Located


class Measured(NamedTuple):
    document: dict[str, Any]
    traces: list[bytes]


class Answer(NamedTuple):
    models: list[Measured]
    differences: list[dict[str, Any]]  # of two models' outputs


class Request(NamedTuple):
    path: str
    located: Located
    shapes: Mapping[str, tuple[int, ...]]
    outputs: Sequence[str]
    runs: int | None
    logdir: str | None
    # Of two models, one is fed the other's inputs, and skips the flags for tensors that it lacks.
    follows: bool = False

    def known(self, flag: str, exists: Callable[[str], bool], usual: Collection[str], *more: str) -> list[str]:
        names = self.shapes if flag == "input" else self.outputs
        found = []
        for name in dict.fromkeys(names):
            if exists(name):
                found.append(name)
            elif not self.follows:
                close = "".join(f"; did you mean {match!r}?" for match in difflib.get_close_matches(name, more, 1))
                raise BadSettings(f"--{flag} {name!r} is not in {self.path}, whose {flag}s are {listed(usual)}{close}")
        return found


def short(tensor: str) -> str:
    """A node's first tensor goes by the node's name."""
    return tensor.removesuffix(":0")


def shapes(inputs: Iterable[str]) -> dict[str, tuple[int, ...]]:
    found = {}
    for text in inputs:
        name, _, shape = text.rpartition("=")
        sizes = re.findall(r"[^][(),x ]+", shape)
        if not name or not all(re.fullmatch(r"[1-9][0-9]{0,29}", size) for size in sizes):
            raise BadSettings(f"--input {text!r} is not NAME=SHAPE with sizes above 0, such as image=1,224,224,3")
        found[short(name)] = tuple(map(int, sizes))
    return found
