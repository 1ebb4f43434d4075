"""What one line says. It is split into its numbers and its shape, and the shape tells what each number is."""

import re
from functools import lru_cache
from typing import NamedTuple

from tfwatchd.formats.console.clock import TIME
from tfwatchd.formats.console.names import Form, Loss
from tfwatchd.formats.console.shape import BAR, MAX_DIGITS, Count, Shape

VALUES = ("loss", "grad_norm", "data_time", "step_time")
GROUPS = ("step", "total", "epoch", *VALUES)  # of a user's own pattern
MAX_SHAPES = 256
MAX_NUMBERS = 100  # of a line

ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_GRAPHIC = re.compile(r"(?<=%)\|[^|]{0,300}+\||\[[=>.]{3,}+\]|[━╸╺─█-]{3,}+")
_THOUSANDS = re.compile(r"(?<![\d.,])\d{1,3}(?:,\d{3}(?!\d))++")
_NUMBER = re.compile(
    r"(?:(?<![\w.@])|(?<=epoch)|(?<=step)|(?<=iter))"
    r"([-+]?(?:\d++(?:\.\d++)?(?:e[-+]?\d{1,3})?|\.\d++|(?:nan|inf|infinity)\b))(?![.]\d)"
)
_PERCENT = re.compile(r"\b(?:progress|done|completed?)[ :=]{1,8}(\d{1,3}(?:\.\d+)?) ?%", re.IGNORECASE)
_shape_of = lru_cache(MAX_SHAPES)(Shape)


class Line(NamedTuple):
    counts: tuple[Count, ...] = ()  # the likeliest step first
    epoch: Count | None = None
    values: tuple[tuple[str, float], ...] = ()
    loss: Loss | None = None  # its value has the tag "loss"
    is_work: bool = False  # it counts something else, such as an evaluation or a download
    clock: str = ""  # a bar's elapsed time, or else the time at which it was printed
    says_finished: bool = False
    speaks_of_training: bool = False
    moving_target: bool = False  # it has the words of a GAN or of reinforcement learning
    planned_epochs: int | None = None  # if its writer is known to count them from 0, up to the number that it shows

    @property
    def is_bar(self) -> bool:
        return bool(self.counts) and self.counts[0].key == BAR

    @property
    def is_progress(self) -> bool:
        """Other rising numbers may come from a timer, which goes on through a hang."""
        return any(count.form or count.key == BAR or (count.total and self.values) for count in self.counts)


def parse(text: str) -> Line:
    line = _parse(text)
    if line.is_progress or not line.loss:
        return line
    return _parse(_PERCENT.sub(_as_a_step, text))


def _as_a_step(percent: re.Match[str]) -> str:
    """A line that counts nothing may still say how far it is."""
    return f"step {float(percent[1]) * 10:.0f}/1000,"


def _parse(text: str) -> Line:
    text = ESCAPE.sub("", text)
    text = " ".join(_GRAPHIC.sub("━", text.lower().replace("#", " ").replace("¤", " ")).split())
    timed = TIME.split(text)
    text = _THOUSANDS.sub(lambda match: match[0].replace(",", ""), "¤".join(timed[::2]))
    parts = _NUMBER.split(text, MAX_NUMBERS)
    numbers = parts[1::2]
    shape = _shape_of("#".join(parts[::2]), tuple(map(_is_whole, numbers)))
    return Line(
        tuple(place.read(numbers) for place in shape.places),
        shape.epoch.read(numbers) if shape.epoch else None,
        tuple((tag, float(numbers[at]) / unit) for tag, (at, unit) in shape.values.items()),
        shape.loss,
        shape.is_work,
        timed[1 + 2 * shape.clock] if shape.has_clock else "",
        shape.says_finished,
        shape.speaks_of_training,
        shape.moving_target,
        int(numbers[shape.last_epoch_at]) + 1 if shape.last_epoch_at else None,
    )


def _is_whole(number: str) -> bool:
    return number.isdecimal() and len(number) <= MAX_DIGITS


def of_groups(groups: dict[str, str | None]) -> Line:
    """A line that the user's own pattern has matched."""
    numbers = {name: text.replace(",", "").lower() for name, text in groups.items() if text}
    whole = {name: int(text) for name, text in numbers.items() if _is_whole(text)}
    values = tuple((tag, float(numbers[tag])) for tag in VALUES if _NUMBER.fullmatch(numbers.get(tag, "")))
    counts = (Count("own", Form.OWN, whole["step"], whole.get("total", 0)),) if "step" in whole else ()
    epoch = Count("own epoch", Form.EPOCH, whole["epoch"]) if "epoch" in whole else None
    return Line(counts, epoch, values, Loss(2, "own") if "loss" in dict(values) else None)
