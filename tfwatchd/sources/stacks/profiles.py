"""Where a slow job's time goes, from a burst of samples."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from itertools import chain

from tfwatchd.core.frame.missing import Missing, Reading, at_least
from tfwatchd.core.frame.stacks import Profile, StackActivity
from tfwatchd.sources.stacks import dumps, marks, py_spy
from tfwatchd.sources.stacks.code import source_lines
from tfwatchd.sources.stacks.marks import Stack
from tfwatchd.sources.stacks.py_spy import Unreadable

MIN_SAMPLES = 50
MAX_WORKERS = 2
# With this much time in what may or may not be a wait for input, there is no telling.
UNSURE_RATIO = 0.2
WORKERS_RATIO = 0.3
SEEN_RATIO = 0.05
_ITERATES = re.compile(rb"\s*(?:for\b.*\bin\b.*:\s*(?:#.*)?$|[^#]*\bnext\()")


def take(profile: Profile, seconds: int, samples: int, workers: Sequence[int]) -> tuple[Profile, str]:
    """Fills in a rank's profile, and gives the words for its hottest function. It can hang."""
    with ThreadPoolExecutor(MAX_WORKERS) as pool:
        of_workers = pool.map(partial(_busy_samples, seconds=seconds, samples=samples), workers[:MAX_WORKERS])
        try:
            threads = py_spy.record(profile.pid, seconds, samples)
        except Unreadable as error:
            return replace(profile, problem=str(error)), ""
    stacks = max(threads, key=_trains, default=[])
    if len(stacks) < MIN_SAMPLES:
        return profile, ""
    lines = cache(partial(source_lines, profile.pid))
    work_of = cache(lambda stack: marks.work_of(marks.activities(stack, _iterates_at(stack, lines))))
    by_work = Counter(map(work_of, stacks))
    opaque = Counter(map(work_of, filter(marks.is_opaque, stacks)))[StackActivity.TRAINING]
    waited = _input_wait_ratio(by_work, opaque)
    busy = list(chain.from_iterable(of_workers))
    in_workers = at_least(waited, WORKERS_RATIO) and len(busy) >= MIN_SAMPLES
    awaited = busy if in_workers else stacks
    hot, share = _hottest(awaited)
    profile = replace(
        profile,
        shares={work: count / len(stacks) for work, count in by_work.items()},
        input_wait_ratio=waited,
        hot_key=f"{profile.pid}:hot:{dumps.digest(hot)}",  # not a dump's key, whose words say more of the same line
        hot_ratio=share,
        steady_ratio=max(Counter(stacks).values()) / len(stacks),
        hot_in_workers=in_workers,
        network_ratio=sum(map(cache(marks.is_on_the_network), awaited)) / len(awaited),
    )
    return profile, f"in {dumps.describe(hot)}"


def _busy_samples(pid: int, seconds: int, samples: int) -> list[Stack]:
    with contextlib.suppress(Unreadable):  # it may have ended with its epoch
        stacks = map(marks.own_part, chain.from_iterable(py_spy.record(pid, seconds, samples)))
        return [stack for stack in stacks if StackActivity.LOADING in marks.activities(stack)]
    return []


def _trains(samples: Sequence[Stack]) -> tuple[bool, bool, bool, int]:
    """That is the main thread, unless it only waits for the thread that does."""
    stacks = set(samples)
    is_main = any(stack[-1].function in marks.SCRIPTS for stack in stacks if stack)
    found = set().union(*map(marks.activities, stacks))
    is_parked = len(stacks) < 2 and all(map(marks.waits_for_a_task, stacks)) and StackActivity.INPUT_WAIT not in found
    is_rays = any(call.trains_for_ray for call in chain(*stacks))
    return is_rays, is_main and not is_parked, StackActivity.TRAINING in found, len(samples)


def _iterates_at(stack: Stack, lines: Callable[[str], list[bytes]]) -> int | None:
    """A generator can have any name, but the line that calls it is a `for` or a `next`."""
    for at, call in enumerate(stack[1:], 1):
        if call.is_own and call.file.endswith(".py"):  # noqa: SIM102
            if _ITERATES.match(b"".join(lines(call.file)[call.line - 1 : call.line])[:500]):
                return at
    return None


def _input_wait_ratio(by_work: Counter[StackActivity], opaque: int) -> Reading:
    """`opaque` counts the samples of training in which a graph may have waited for its input."""
    total = by_work.total() - by_work[StackActivity.EVALUATING] - by_work[StackActivity.SAVING]
    if total < MIN_SAMPLES:
        return Missing("the job was not training while it was sampled")
    waited = by_work[StackActivity.INPUT_WAIT] + by_work[StackActivity.LOADING]
    # If Python is seen to fetch the batches, the graph does not.
    if by_work[StackActivity.NETWORK] + (0 if waited > SEEN_RATIO * total else opaque) > UNSURE_RATIO * total:
        return Missing("the job's stacks do not show whether it waits for input")
    return waited / total


def _hottest(stacks: Sequence[Stack]) -> tuple[Stack, float]:
    """The most common stack in the job's own function that takes most of the time, and that function's share."""

    @cache
    def function(stack: Stack) -> tuple[tuple[str, str], ...]:
        return tuple((call.file, call.function) for call in marks.shown_calls(stack)[:1])

    ((hottest, count),) = Counter(map(function, stacks)).most_common(1)
    ((common, _),) = Counter(stack for stack in stacks if function(stack) == hottest).most_common(1)
    return common, count / len(stacks)
