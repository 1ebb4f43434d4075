"""Reads the loop counters of a job's code. Nothing here goes into a frame."""

import contextlib
import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import filterfalse

from tfwatchd.sources.stacks import py_spy
from tfwatchd.sources.stacks.code import source_lines
from tfwatchd.sources.stacks.counters import NO_EPOCH, Sample, Variable
from tfwatchd.sources.stacks.marks import Call

MAX_DUMPS = 6
MAX_VARIABLES = 32
MAX_FILES = 64
# How far a counter may get between two dumps.
NEAR_STEPS = 100
_TRAINS = re.compile(
    r":(backward|_engine_run_backward|apply_gradients|train_on_batch)$"
    r"|/torch/optim/.*:step$|/eager/backprop\.py:gradient$",
)
# Sums of tokens or of right answers rise too, so the code must be seen to count by ones.
_COUNTED = re.compile(r"^[ \t]*(?:for \(?|(?=\w+ ?\+= ?1 *(?:#|$)))(\w+)", re.MULTILINE)
_ARGUMENT = r"(?:[^,=()\n]|\([^()\n]{0,80}\)){1,80}"
_STRIDED = re.compile(rf"\bfor (\w+) in [\w.(]{{0,20}}range\({_ARGUMENT},{_ARGUMENT},{_ARGUMENT}\)")
# Such a loop can hold a whole training, and that training's own counter may be out of sight.
_REPEATS = re.compile(r"(?i)seed|fold|trial|attempt|retr|tries|restart|^runs?(_|$)|^rep")
# A library also loops over layers and parameters, so its counter must be named for what it counts.
_NAMED = re.compile(r"(?i)epoch|batch|step|iter")


def place_of(call: Call) -> str:
    return f"{call.file}:{call.function}"


class Variables:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._counted_in = lru_cache(MAX_FILES)(self._read_counted)
        self._of_training = {NO_EPOCH}  # those that were seen around a backward pass or an optimizer's step

    def sample(self) -> tuple[Sample, list[Call]]:
        """The counters of the loops that train, and the calls that were seen. Both are empty if nothing can be read.

        The job runs on while it is read, and a number that it has just freed can read as any other. So a value
        counts only if two dumps nearly agree.
        """
        seen: dict[Variable, int] = {}
        agreed: dict[Variable, int] = {}
        calls: list[Call] = []
        for _ in range(MAX_DUMPS):
            with contextlib.suppress(py_spy.Unreadable):
                stack = py_spy.numbers(self._pid)
                calls += stack
                now = self._counters(stack)
                agreed |= {key: now[key] for key in now.keys() & seen if 0 <= now[key] - seen[key] <= NEAR_STEPS}
                seen |= now
                if agreed.keys() == seen.keys():
                    break
        return agreed, calls

    def _counters(self, stack: Mapping[Call, Mapping[str, int]]) -> dict[Variable, int]:
        found = {NO_EPOCH: 0}
        for call, numbers in stack.items():
            for name in numbers if call.is_own else filter(_NAMED.search, numbers):
                if name in self._counted_in(call.file):
                    found[Variable(place_of(call), name)] = numbers[name]
        if len(self._of_training) < MAX_VARIABLES and any(map(_TRAINS.search, map(place_of, stack))):
            self._of_training.update(list(found)[:MAX_VARIABLES])
        return {key: found[key] for key in self._of_training & found.keys()}

    def _read_counted(self, file: str) -> set[str]:
        code = b"\n".join(source_lines(self._pid, file)).decode(errors="replace")
        return set(filterfalse(_REPEATS.search, _COUNTED.findall(code))) - set(_STRIDED.findall(code))
