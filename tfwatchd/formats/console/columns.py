"""Printed tables, whose rows are reworded as the lines that the grammar knows."""

import re

from tfwatchd.formats.console.grammar import ESCAPE

_GAP = re.compile(r" *[|\t][ |\t]*| {2,}")
_NUMBER = re.compile(r"[-+]?(?:\d+(?:\.\d*)?(?:e[-+]?\d+)?|nan|inf)")
# The finest first.
_COUNTERS = {"step": "step", "#": "step", "iter": "iter", "iteration": "iter", "epoch": "epoch"}
_BOXED = re.compile(r"\| +(total_timesteps|loss) +\| (\S+) +\|")  # a row for each figure, as in Stable-Baselines3
_ROUND = re.compile(r"(?<!\S)\[(\d{1,9})\]\t(?=\S[^\t:]{0,60}: ?[-\dn])")  # of XGBoost and LightGBM


class Columns:
    def __init__(self) -> None:
        self.names: list[str] = []  # of the last header with a counter and a loss

    def reword(self, text: str) -> tuple[str, ...]:
        if boxed := _BOXED.search(text):
            return (f"{'loss' if boxed[1] == 'loss' else 'step'} {boxed[2]}",)
        if boosted := _ROUND.search(text):
            # Apart, since a round counts even if all of its figures are an evaluation's.
            return f"iteration {boosted[1]}", text[boosted.end() :]
        plain = ESCAPE.sub("", text).lower().strip(" |\t")
        if self.names and all(map(_NUMBER.fullmatch, cells := plain.replace("|", " ").replace("+ ", " ").split())):
            # A column of marks, such as for a checkpoint, is often blank.
            row = dict(zip(self.names, cells, strict=False))
            if len(cells) >= len(self.names) - 1 and (counter := next(filter(row.get, _COUNTERS), None)):
                losses = (f"{'_'.join(name.split())}: {value}" for name, value in row.items() if "loss" in name)
                return (f"{_COUNTERS[counter]} {row[counter]} | {' | '.join(losses)}",)
        elif "loss" in plain and ":" not in plain:
            names = _GAP.split(plain)
            if _COUNTERS.keys() & names and not any(map(_NUMBER.fullmatch, plain.split())):
                self.names = names
        return (text,)
