"""What a row of named values says: its step, its time and its metrics. Only numbers leave, never a cell's text."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cached_property, lru_cache

from tfwatchd.core.frame import Role
from tfwatchd.formats.format import MAX_STEP, Batch, total_of
from tfwatchd.formats.tags import meaning_of

_MAX_TAGS = 4096
_MAX_TAG_LENGTH = 256
# Each list has the most trusted name first.
_EPOCHS = ("epoch", "train_epoch", "epochs")
_STEPS = (
    *("global_step", "train_global_step", "trainer_global_step", "current_steps", "step", "train_step", "steps"),
    *("iteration", "iter", "it", "training_iteration", "num_updates", "update", "time_total_timesteps", *_EPOCHS),
)
_CLOCKS = ("time_us", "time_ms", "timestamp", "wall_time", "walltime", "time", "ts", "datetime", "date", "created_at")
_ELAPSED = ("elapsed_time", "elapsed", "elapsed_s", "elapsed_seconds", "time_elapsed", "runtime", "wall_time")
_PHASES = ("mode", "phase", "split", "stage")
_NO_METRICS = {*_STEPS, *_CLOCKS, *_ELAPSED, *_PHASES, "", "total_steps", "percentage", "remaining_time", "rank", "pid"}
_OF_SAMPLES = re.compile(
    r"(prompt|question|input|output|response|completion|answer|message|prediction|pred|label|target|gt|action)s?"
    r"|text|ground_truth|y_true|y_pred|obs|observation"
)
_STEP_TIME = re.compile(r"(step|iter)_time")
_OPTIMIZING = {Role.LOSS, Role.GRADIENT_NORM, Role.LEARNING_RATE}
_EVALUATING = {"val", "valid", "validation", "eval", "test", "dev"}
_BLANK = (None, "", "NA", "N/A", "n/a", "None", "null", "-")
_DURATION = re.compile(r"(?:(\d{1,5}) days?, )?(\d{1,6}):(\d\d):(\d\d(?:\.\d+)?)")
_ORIGIN = datetime.fromisoformat("2000-01-01")
_DECADE_SECONDS = 3e8  # no run is as long
_PUNCTUATION = re.compile(r"[\W_]+")

NO_STEP_COLUMN = "it has no column named step, global_step, iteration or epoch"


def number(value: object) -> float | None:
    if value == "" or isinstance(value, bool) or not isinstance(value, str | float | int):
        return None
    try:
        return float(value)
    except (ValueError, OverflowError):
        return None


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""


def _is_garbled(value: object) -> bool:
    return value not in _BLANK and number(value) is None


def wall_time_of(value: object) -> float | None:
    """From seconds since 1970 or their thousandths, down to nanoseconds, or from ISO 8601 with a zone."""
    if (count := number(value)) is None:
        try:
            moment = datetime.fromisoformat(_text(value))
        except ValueError:
            return None
        count = moment.timestamp() if moment.tzinfo else 0
    return next((count / unit for unit in (1, 1e3, 1e6, 1e9) if 1e9 <= count / unit < 1e10), None)


def _seconds(value: object) -> float:
    if parts := _DURATION.fullmatch(_text(value)):
        return sum(float(part) * unit for part, unit in zip(parts.groups("0"), (86400, 3600, 60, 1), strict=True))
    return seconds if (seconds := number(value)) is not None and 0 <= seconds < 1e9 else math.nan


def _local_seconds(value: object) -> float:
    """A date with no zone names no moment, but two of them show the time between."""
    text = _text(value).replace("/", "-")
    try:
        return (datetime.fromisoformat(text) - _ORIGIN).total_seconds() if ":" in text else math.nan
    except (ValueError, TypeError):
        return math.nan


def local_wall_time(seconds: float) -> float | None:
    """For the time of a row whose date has no zone, in this host's zone. None if it is an elapsed time."""
    return (_ORIGIN + timedelta(seconds=seconds)).timestamp() if _DECADE_SECONDS < seconds < 1e10 else None


class Columns:
    """Where a row with these names keeps what."""

    def __init__(self, names: Sequence[str]) -> None:
        self.count = len(names)
        plain = [_PUNCTUATION.sub("_", name.lower()).strip("_") for name in names]
        self._at = {name: at for at, name in reversed(list(enumerate(plain)))}
        self.steps = [(name, self._at[name]) for name in _STEPS if name in self._at]
        self.epochs = self._find(_EPOCHS)
        # Beside any other step, as in reinforcement learning, it is as often the count so far.
        self.totals = self._find(["total_steps"]) if "current_steps" in self._at else []
        self.clocks = self._find(_CLOCKS)
        self.phases = self._find(_PHASES)
        # "time" is the time since the start for Ultralytics, a step's time for mmengine, and anybody's guess elsewhere.
        self.elapsed = self._find((*_ELAPSED, "time") if "lr_pg0" in self._at else _ELAPSED)
        timed = {"time", "data_time"} <= self._at.keys()
        self.has_lr = any(name.endswith("lr") for name in plain)
        self.is_mmengine = timed and self.has_lr and "step" in self._at
        self.is_torchtitan = {"time_us", "log_type_name"} <= self._at.keys()
        self.metrics = [
            (names[at], at)
            for at, name in enumerate(plain)
            if (name not in _NO_METRICS or (timed and name == "time"))
            and len(names[at]) <= _MAX_TAG_LENGTH
            and not self.is_torchtitan  # its numbers are ids and durations
        ]

    def _find(self, names: Iterable[str]) -> list[int]:
        return [self._at[name] for name in names if name in self._at]

    def counters(self, cells: Sequence[object]) -> dict[str, int]:
        found = {}
        for name, at in self.steps:
            step = number(cells[at])
            if step is not None and 0 <= step < MAX_STEP and (step.is_integer() or name in _EPOCHS):
                found[name] = int(step)
        return found

    @cached_property
    def _training(self) -> dict[int, Role]:
        roles = {}
        for name, at in self.metrics:
            meaning = meaning_of(name)
            if meaning.reinforcement or meaning.role in {*_OPTIMIZING, Role.ACCURACY} or _STEP_TIME.match(name):
                roles[at] = meaning.role
        return roles

    def objection(self, cells: Sequence[object]) -> str:
        """Why this row does not show that its file is a training log."""
        if self.is_torchtitan:
            return ""
        if not self.steps:
            return NO_STEP_COLUMN
        if not self._training:
            return "it has no column for a loss, gradient norm, learning rate, accuracy or reward"
        # Dumps of rollouts and predictions have a step, and a reward or a loss for each sample.
        allowed = 0 if _OPTIMIZING.isdisjoint(self._training.values()) else 1
        if sum(bool(_OF_SAMPLES.fullmatch(name)) for name in self._at) > allowed:
            return "its rows are samples, with columns such as prompt, response, label or prediction"
        if not self.counters(cells):
            return "its steps are not whole numbers such as 1200"
        if all(_is_garbled(cells[at]) for at in self._training):
            return "its metrics are not plain numbers such as 0.25"
        return ""


columns_of = lru_cache(16)(Columns)


class Axes:
    """A tag stays on the counter that it first came with, so that its steps never mix two of them."""

    def __init__(self) -> None:
        self._counter_of: dict[str, str] = {}
        self._latest: dict[str, int] = {}

    def add(
        self, batch: Batch, wall_time: float, counters: Mapping[str, int], values: Mapping[str, float], size: int
    ) -> None:
        """The first of `counters` is the best. A row without values still shows the step."""
        self._latest.update(counters)
        best = next(iter(counters))
        for tag, value in values.items():
            batch.add(tag, wall_time, self._step_of(tag, best, batch), value)
        if not values:
            batch.others.append((wall_time, self._step_of("", best, batch), size))
        batch.last_wall_time = wall_time if batch.dated else None

    def _step_of(self, tag: str, best: str, batch: Batch) -> int:
        counter = self._counter_of.get(tag, best)
        if len(self._counter_of) < _MAX_TAGS and len(tag) <= _MAX_TAG_LENGTH:
            self._counter_of[tag] = counter
        if counter in _EPOCHS:
            batch.by_epoch.add(tag)
        return self._latest[counter]


class Rows:
    """Turns one file's rows into batches."""

    def __init__(self) -> None:
        self._batches: list[Batch] = []
        self._axes = Axes()
        self._is_mmengine = False
        self._epoch = 0.0
        self._step = 0
        self._steps_before = 0

    def add(self, columns: Columns, cells: Sequence[object], size: int) -> bool:
        """Whether the row has a step."""
        if not (counters := columns.counters(cells)):
            return False
        wall_time = next(filter(None, (wall_time_of(cells[at]) for at in columns.clocks)), None)
        batch = self._batch(dated=wall_time is not None)
        if wall_time is None:
            elapsed = [_seconds(cells[at]) for at in columns.elapsed]
            elapsed += (_local_seconds(cells[at]) for at in columns.clocks)
            wall_time = next(filter(math.isfinite, elapsed), math.nan)
        self._is_mmengine |= columns.is_mmengine
        # mmengine marks its validation rows only by what they lack, and their step may be the epoch.
        evaluating = (self._is_mmengine and not columns.has_lr) or any(
            _text(cells[at]).lower() in _EVALUATING for at in columns.phases
        )
        prefix = "val/" if evaluating else ""
        values = {prefix + name: value for name, at in columns.metrics if (value := number(cells[at])) is not None}
        if columns.epochs and not evaluating:
            self._count_across_epochs(counters, number(cells[columns.epochs[0]]))
        for at in columns.totals:
            batch.total_steps = total_of(number(cells[at]))
        batch.events += 1
        self._axes.add(batch, wall_time, counters, values, size)
        return True

    def add_damaged(self) -> None:
        (self._batches[-1] if self._batches else self._batch(dated=False)).damaged += 1

    def take(self) -> list[Batch]:
        taken = self._batches
        self._batches = []
        return taken

    def _batch(self, dated: bool) -> Batch:
        if not self._batches or self._batches[-1].dated != dated:
            self._batches.append(Batch(dated=dated))
        return self._batches[-1]

    def _count_across_epochs(self, counters: dict[str, int], epoch: float | None) -> None:
        """A step that begins anew with each epoch is no restart."""
        name, step = next(iter(counters.items()))
        if epoch is None or name in _EPOCHS:
            return
        if epoch < self._epoch:
            self._steps_before = 0
        elif epoch > self._epoch and step < self._step:
            self._steps_before += self._step + (step == 0)
        self._epoch = epoch
        self._step = step
        counters[name] = min(self._steps_before + step, MAX_STEP)
