"""Reads the loop counters of a job's own code. Nothing here goes into a frame."""

import contextlib
import re
from functools import lru_cache
from itertools import filterfalse

from tfwatchd.sources.stacks import profiles, py_spy
from tfwatchd.sources.stacks.counters import NO_EPOCH, Sample, Variable

MAX_DUMPS = 6
MAX_VARIABLES = 32
MAX_FILES = 64
# How far a counter may get between two dumps.
NEAR_STEPS = 100
_TRAINS = re.compile(
    r":(backward|_engine_run_backward|apply_gradients|train_on_batch)$|/torch/optim/.*:step$|/eager/backprop\.py:gradient$",
    re.MULTILINE,
)
# Sums of tokens or of right answers rise too, so the code must be seen to count by ones.
_COUNTED = re.compile(r"^[ \t]*(?:for \(?|(?=\w+ ?\+= ?1 *(?:#|$)))(\w+)", re.MULTILINE)
_ARGUMENT = r"(?:[^,=()\n]|\([^()\n]{0,80}\)){1,80}"
_STRIDED = re.compile(rf"\bfor (\w+) in [\w.(]{{0,20}}range\({_ARGUMENT},{_ARGUMENT},{_ARGUMENT}\)")
# Such a loop can hold a whole training, and that training's own counter may be out of sight.
_REPEATS = re.compile(r"(?i)seed|fold|trial|attempt|retr|tries|restart|^runs?(_|$)|^rep")


class Variables:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._counted_in = lru_cache(MAX_FILES)(self._read_counted)
        self._of_training = {NO_EPOCH}  # those that were seen around a backward pass or an optimizer's step

    def sample(self) -> tuple[Sample, set[str]]:
        """The counters of the loops that train, and the places on the stack. Both are empty if it cannot be read.

        The job runs on while it is read, and a number that it has just freed can read as any other. So a value
        counts only if two dumps nearly agree.
        """
        seen: dict[Variable, int] = {}
        agreed: dict[Variable, int] = {}
        places: set[str] = set()
        for _ in range(MAX_DUMPS):
            with contextlib.suppress(py_spy.Unreadable):
                now = self._dump(places)
                agreed |= {key: now[key] for key in now.keys() & seen if 0 <= now[key] - seen[key] <= NEAR_STEPS}
                seen |= now
                if agreed.keys() == seen.keys():
                    break
        return agreed, places

    def _dump(self, places: set[str]) -> dict[Variable, int]:
        found = {NO_EPOCH: 0}
        stack = []
        for call, numbers in py_spy.numbers(self._pid):
            place = f"{call.file}:{call.function}"
            stack.append(place)
            if call.is_own:
                found |= {Variable(place, name): numbers[name] for name in self._counted_in(call.file) & numbers.keys()}
        places.update(stack)
        if len(self._of_training) < MAX_VARIABLES and _TRAINS.search("\n".join(stack)):
            self._of_training.update(list(found)[:MAX_VARIABLES])
        return {key: found[key] for key in self._of_training & found.keys()}

    def _read_counted(self, file: str) -> set[str]:
        code = b"\n".join(profiles.source_lines(self._pid, file)).decode(errors="replace")
        return set(filterfalse(_REPEATS.search, _COUNTED.findall(code))) - set(_STRIDED.findall(code))
