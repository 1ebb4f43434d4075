"""Printed tables, whose rows are reworded so that each number follows its column's name."""

import re

from tfwatchd.formats.console.line import ESCAPE

_GAP = re.compile(r" *[|\t│][ |\t│]*| {2,}")
_CELL = re.compile(r"[-+]?(?:\d|nan|inf)")
_COUNTS = {"step", "#", "iter", "iteration", "epoch"}
_ROUND = re.compile(r"(?<!\S)(?<![a-z] )\[(\d{1,9})\]\t(?=\S[^\t:]{0,60}: ?[-\dn])")  # of XGBoost and LightGBM
_LIST = re.compile(r"\[((?:[ ,]*+(?:[-+]?\d++(?:\.\d*+)?(?:e[-+]?\d++)?|nan|inf)(?=[ ,\]]))++) *\]")


def _sum_of(parts: re.Match[str]) -> str:
    """A cell may list the parts of a loss."""
    return f"{sum(map(float, parts[1].replace(',', ' ').split())):e}"


class Columns:
    def __init__(self) -> None:
        self._names: list[str] = []  # of the last header with a count and a loss

    def reword(self, text: str) -> str:
        if boosted := _ROUND.search(text):
            return f"round {boosted[1]}, {text[boosted.end() :]}"
        plain = ESCAPE.sub("", text).lower().strip(" |\t│")
        if self._names and _CELL.match(plain):
            plain = _LIST.sub(_sum_of, plain)
            cells = re.sub(r"[|│]|\+ ", " ", plain).split()
            # A column of marks, such as for a checkpoint, is often blank.
            if len(cells) >= len(self._names) - 1 and all(map(_CELL.match, cells[: len(self._names) - 1])):
                named = ", ".join(f"{name} {cell}" for name, cell in zip(self._names, cells, strict=False))
                return " ".join([named, *plain.split(maxsplit=len(self._names))[len(self._names) :]])
        elif "loss" in plain and ":" not in plain:
            names = _GAP.split(plain)
            if _COUNTS.intersection(names) and not any(map(_CELL.match, plain.split())):
                self._names = ["step" if name == "#" else name for name in names]
        return text
