"""Finds the step among a job's loop counters, by how they move from sample to sample."""

import re
import zlib
from collections import deque
from collections.abc import Mapping
from itertools import product
from operator import itemgetter
from typing import NamedTuple

WINDOW = 8  # of samples that differ
MIN_VALUES = 5
_STEP = re.compile(r"(?i)\w*(step|iter|update)\w*|it")
_EPOCH = re.compile(r"(?i)\w*epoch\w*|ep?")


class Variable(NamedTuple):
    place: str  # its file and function
    name: str


Sample = Mapping[Variable, int]
# The outer counter of a loop that has none. It is 0 in every sample.
NO_EPOCH = Variable("", "")


class Loop(NamedTuple):
    outer: Variable
    inner: Variable  # it begins anew whenever the outer one rises

    @property
    def is_nested(self) -> bool:
        return self.outer != NO_EPOCH

    @property
    def outermost(self) -> Variable:
        return self.outer if self.is_nested else self.inner


class Step(NamedTuple):
    number: int
    axis: int  # steps on one axis can be compared
    counts_epochs: bool
    place: str  # of the outermost loop


class Counters:
    def __init__(self) -> None:
        self._lead: Loop | None = None
        self._window: deque[Sample] = deque([{}], WINDOW)
        self._first_epoch = 1
        self._epoch_length = 0

    def follow(self, sample: Sample) -> Step | None:
        """None unless this sample shows the step."""
        if sample.keys() - {NO_EPOCH} and sample != self._window[-1]:
            self._window.append(sample)
            self._elect()
        lead = self._lead
        if lead is None or not sample.keys() >= set(lead):
            return None
        if lead.is_nested:
            epochs, batches = zip(*self._values(lead), strict=True)
            self._first_epoch = min(self._first_epoch, *epochs)
            self._epoch_length = max(self._epoch_length, max(batches) + 1)
        # A better guess of the length moves the step, which must not count as speed.
        axis = zlib.crc32(repr((lead, self._epoch_length)).encode())
        number = (sample[lead.outer] - self._first_epoch) * self._epoch_length + sample[lead.inner]
        return Step(number, axis, bool(_EPOCH.fullmatch(lead.inner.name)), lead.outermost.place)

    def _elect(self) -> None:
        variables = sorted(set[Variable]().union(*self._window))
        loops = map(Loop._make, product(variables, repeat=2))
        lead = max(filter(self._keeps_rising, loops), key=self._standing, default=None)
        if lead != self._lead:
            self._lead = lead
            self._first_epoch = 1
            self._epoch_length = 0

    def _values(self, loop: Loop) -> list[tuple[int, int]]:
        return [(sample[loop.outer], sample[loop.inner]) for sample in self._window if sample.keys() >= set(loop)]

    def _keeps_rising(self, loop: Loop) -> bool:
        """The lead stays until a sample contradicts it, or it has left the window."""
        values = self._values(loop)
        begins_anew = values != sorted(values, key=itemgetter(1))
        is_proven = len(set(values)) >= MIN_VALUES and begins_anew == loop.is_nested
        return values == sorted(values) and (bool(values) if loop == self._lead else is_proven)

    def _standing(self, loop: Loop) -> tuple[float, ...]:
        """The finest counts, unless one that never begins anew is called a step: it may have micro-batches inside."""
        values = self._values(loop)
        is_called_a_step = not loop.is_nested and bool(_STEP.fullmatch(loop.inner.name))
        # If the outer counter rises in each sample, only its name tells whether the inner one is worth adding.
        fits_its_name = loop.is_nested == bool(_EPOCH.fullmatch(loop.outermost.name))
        return loop == self._lead, is_called_a_step, len(set(values)), fits_its_name, not loop.is_nested, values[-1][1]
