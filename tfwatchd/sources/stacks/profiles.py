"""Where a slow job's time goes, from a burst of samples."""

import contextlib
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial

from tfwatchd.core.frame.missing import Missing, Reading, at_least
from tfwatchd.core.frame.stacks import Profile, StackActivity
from tfwatchd.formats.opening import open_for
from tfwatchd.sources.linux import kernel, owners
from tfwatchd.sources.stacks import dumps, marks, py_spy
from tfwatchd.sources.stacks.marks import Call
from tfwatchd.sources.stacks.py_spy import Unreadable

Stack = tuple[Call, ...]
MIN_SAMPLES = 50
MAX_WORKERS = 2
MAX_SOURCE_BYTES = 1 << 20
# With this much time in what may or may not be a wait for input, there is no telling.
UNSURE_RATIO = 0.2
WORKERS_RATIO = 0.3
SEEN_RATIO = 0.05
_INPUT = (StackActivity.INPUT_WAIT, StackActivity.LOADING)
_APART = (StackActivity.EVALUATING, StackActivity.SAVING)
_ITERATES = re.compile(rb"\s*(?:for\b.*\bin\b.*:\s*(?:#.*)?$|[^#]*\bnext\()")


def take(profile: Profile, seconds: int, samples: int, workers: Sequence[int]) -> tuple[Profile, str]:
    """Fills in a rank's profile, and gives the words for its hottest function. It can hang."""
    with ThreadPoolExecutor(MAX_WORKERS) as pool:
        of_workers = pool.map(partial(_busy_samples, seconds=seconds, samples=samples), workers[:MAX_WORKERS])
        try:
            threads = py_spy.record(profile.pid, seconds, samples)
        except Unreadable as error:
            return replace(profile, problem=str(error)), ""
    counted = Counter(max(threads, key=_trains) if threads else [])
    if counted.total() < MIN_SAMPLES:
        return profile, ""
    lines = cache(partial(_lines, profile.pid))
    works = {stack: marks.work_of(marks.activities(stack, _iterates_at(stack, lines))) for stack in counted}
    by_work: Counter[StackActivity] = Counter()
    for stack, count in counted.items():
        by_work[works[stack]] += count
    waited = _input_wait_ratio(counted, works, by_work)
    busy = Counter(stack for stacks in of_workers for stack in stacks)
    in_workers = at_least(waited, WORKERS_RATIO) and busy.total() >= MIN_SAMPLES
    hot, share = _hottest(busy if in_workers else counted)
    profile = replace(
        profile,
        shares={work: count / counted.total() for work, count in by_work.items()},
        input_wait_ratio=waited,
        hot_key=f"{profile.pid}:hot:{dumps.digest(hot)}",  # not a dump's key, whose words say more of the same line
        hot_ratio=share,
        hot_in_workers=in_workers,
    )
    return profile, f"in {dumps.describe(hot)}"


def _busy_samples(pid: int, seconds: int, samples: int) -> list[Stack]:
    with contextlib.suppress(Unreadable):  # it may have ended with its epoch
        stacks = [tuple(marks.own_part(stack)) for thread in py_spy.record(pid, seconds, samples) for stack in thread]
        return [stack for stack in stacks if StackActivity.LOADING in marks.activities(stack)]
    return []


def _trains(samples: Sequence[Stack]) -> tuple[bool, bool, int]:
    """That is the main thread, unless it only waits for the thread that does."""
    stacks = set(samples)
    is_main = any(stack[-1].function in marks.SCRIPTS for stack in stacks if stack)
    found = {doing for stack in stacks for doing in marks.activities(stack)}
    is_parked = len(stacks) < 2 and all(map(marks.waits_for_a_task, stacks)) and StackActivity.INPUT_WAIT not in found
    return is_main and not is_parked, StackActivity.TRAINING in found, len(samples)


def _lines(pid: int, file: str) -> list[bytes]:
    path = f"/proc/{pid}/root" + os.path.join(kernel.link(f"/proc/{pid}/cwd"), file)
    with contextlib.suppress(OSError), open_for(owners.of_process(pid), path) as source:
        return source.read(MAX_SOURCE_BYTES).splitlines()
    return []


def _iterates_at(stack: Stack, lines: Callable[[str], list[bytes]]) -> int | None:
    """A generator can have any name, but the line that calls it is a `for` or a `next`."""
    for at, call in enumerate(stack):
        if at and call.is_own and call.file.endswith(".py"):  # noqa: SIM102
            if _ITERATES.match(b"".join(lines(call.file)[call.line - 1 : call.line])[:500]):
                return at
    return None


def _input_wait_ratio(
    counted: Counter[Stack], works: dict[Stack, StackActivity], by_work: Counter[StackActivity]
) -> Reading:
    total = counted.total() - sum(by_work[work] for work in _APART)
    if total < MIN_SAMPLES:
        return Missing("the job was not training while it was sampled")
    waited = sum(by_work[work] for work in _INPUT)
    opaque = sum(
        count for stack, count in counted.items() if marks.is_opaque(stack) and works[stack] is StackActivity.TRAINING
    )
    # If Python is seen to fetch the batches, the graph does not.
    if by_work[StackActivity.NETWORK] + (0 if waited > SEEN_RATIO * total else opaque) > UNSURE_RATIO * total:
        return Missing("the job's stacks do not show whether it waits for input")
    return waited / total


def _hottest(counted: Counter[Stack]) -> tuple[Stack, float]:
    """The most common stack in the job's own function that takes most of the time, and that function's share."""

    def function(stack: Stack) -> tuple[str, str]:
        call = next((call for call in stack if call.is_own), stack[0] if stack else Call("", 0, ""))
        return call.file, call.function

    by_function: Counter[tuple[str, str]] = Counter()
    for stack, count in counted.items():
        by_function[function(stack)] += count
    hottest, count = by_function.most_common(1)[0]
    return next(stack for stack, _ in counted.most_common() if function(stack) == hottest), count / counted.total()
