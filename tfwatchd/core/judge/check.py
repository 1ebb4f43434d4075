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
    met: str
    unmet: str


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


LAST_STEP = Measure("time since the last step", "seconds", ">=", "overdue", "not overdue")
RATE = Measure("steps", "per_second", "<=", "slow", "not slow")
CPU = Measure("CPU", "cores", "<=", "idle", "busy")
MAIN = Measure("main thread", "cores", "<=", "asleep", "awake")
GPU = Measure("GPU", "ratio", "<=", "idle", "busy")
POWER = Measure("GPU power, against usual", "ratio", "<=", "spinning", "working")
WORK = Measure("GPU memory and tensor activity", "ratio", "<=", "spinning", "working")
DATA = Measure("reading or writing", "bytes_per_second", ">=", "busy", "idle")
MEMORY = Measure("change of memory", "bytes_per_second", "<=", "flat", "changing")
LOAD = Measure("trainer load, against usual", "ratio", "<=", "low", "not low")
LOADERS = Measure("loader load", "ratio", ">=", "never idle", "idle at times")
QUEUE = Measure("input queue", "ratio", "<=", "drained", "filled")
LOGGED_WAIT = Measure("input wait, as logged", "ratio", ">=", "waits for input", "does not wait")
SAMPLED_WAIT = Measure("input wait, by stacks", "ratio", ">=", "waits for input", "does not wait")
FAULTS = Measure("major faults", "per_second", ">=", "many", "few")
STORAGE = Measure("waiting for storage", "ratio", ">=", "often", "seldom")
