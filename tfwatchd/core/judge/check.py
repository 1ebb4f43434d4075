"""The tests that the judge makes. Each is noted as it is made, so what `explain` shows is what decided."""

from typing import NamedTuple

from tfwatchd.core.frame.missing import (
    Reading,
    at_least,
    at_most,
    known,
)


class Measure(NamedTuple):
    name: str
    unit: str  # cores, ratio, seconds, bytes_per_second or per_second
    sign: str  # <= or >=
    met: str  # as the `result` in JSON
    unmet: str
    words: str  # begin a sentence, with the figure in place of {}
    if_met: str  # ends that sentence
    if_unmet: str = "which is fine"
    usually: str = "usually"


class Check(NamedTuple):
    measure: Measure
    value: float | None
    usual: float | None
    limit: float
    is_met: bool

    @property
    def result(self) -> str:
        if self.value is None:
            return "not known"
        return self.measure.met if self.is_met else self.measure.unmet


class Checks(dict[Measure, Check]):
    def test(self, measure: Measure, value: Reading, limit: float, usual: Reading | None = None) -> bool:
        is_met = at_most(value, limit) if measure.sign == "<=" else at_least(value, limit)
        self[measure] = Check(measure, known(value), known(usual), limit, is_met)
        return is_met

    def met(self, measure: Measure) -> Check | None:
        return check if (check := self.get(measure)) and check.is_met else None


_IDLE = "which counts as idle"
_BUSY = "which counts as busy"
_SPINS = "so it may only be waiting"
_TOO_MUCH = "which is too much"
LAST_STEP = Measure(
    "time since the last step",
    "seconds",
    ">=",
    "overdue",
    "not overdue",
    "The last step was logged {} ago",
    "so the next is late",
    "so the next is not late yet",
    "new steps usually appear within",
)
RATE = Measure(
    "steps", "per_second", "<=", "slow", "not slow", "The log last showed a step rate of {}", "which is too slow"
)
CPU = Measure("CPU", "cores", "<=", "idle", "busy", "The job uses {}", _IDLE, _BUSY)
MAIN = Measure(
    "main thread", "cores", "<=", "asleep", "awake", "Its main thread uses {}", "so it is asleep", "so it is awake"
)
GPU = Measure("GPU", "ratio", "<=", "idle", "busy", "GPU use is {}", _IDLE, _BUSY)
POWER = Measure("GPU power, against usual", "ratio", "<=", "spinning", "working", "GPU power is {} of usual", _SPINS)
WORK = Measure(
    "GPU memory and tensor activity",
    "ratio",
    "<=",
    "spinning",
    "working",
    "The GPU's memory and tensor cores are {} active",
    _SPINS,
)
DATA = Measure(
    "reading or writing",
    "bytes_per_second",
    ">=",
    "busy",
    "idle",
    "It reads and writes {}",
    _BUSY,
    "which is too little to count as work",
)
MEMORY = Measure(
    "change of memory",
    "bytes_per_second",
    "<=",
    "flat",
    "changing",
    "Its memory changes by {}",
    "which shows no progress",
    "which shows that it works",
)
LOAD = Measure(
    "trainer load, against usual",
    "ratio",
    "<=",
    "low",
    "not low",
    "The CPU or GPU use of its training is {} of usual",
    "which is low",
)
LOADERS = Measure(
    "loader load",
    "ratio",
    ">=",
    "never idle",
    "idle at times",
    "Its loader workers are busy {} of the time",
    "so they cannot keep up",
)
QUEUE = Measure("input queue", "ratio", "<=", "drained", "filled", "Its input queue is {} full", "which is too little")
LOGGED_WAIT = Measure(
    "input wait, as logged",
    "ratio",
    ">=",
    "waits for input",
    "does not wait",
    "Its log shows that it waits for input {} of the time",
    _TOO_MUCH,
)
SAMPLED_WAIT = Measure(
    "input wait, by stacks",
    "ratio",
    ">=",
    "waits for input",
    "does not wait",
    "Its stacks show that it waits for input {} of the time",
    _TOO_MUCH,
)
FAULTS = Measure("major faults", "per_second", ">=", "many", "few", "It has major page faults at {}", _TOO_MUCH)
STORAGE = Measure(
    "waiting for storage", "ratio", ">=", "often", "seldom", "It waits for storage {} of the time", _TOO_MUCH
)
