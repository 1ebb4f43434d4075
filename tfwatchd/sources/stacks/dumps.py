"""Where each process of a job is now."""

import os
import time
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from tfwatchd.core.frame import JobReading, Wait
from tfwatchd.core.frame.stacks import Blocker, StackActivity, StackLocation
from tfwatchd.core.text import clean
from tfwatchd.sources.linux import kernel, processes
from tfwatchd.sources.linux.access import Access
from tfwatchd.sources.stacks import blockers, code, marks, py_spy
from tfwatchd.sources.stacks.blockers import Blocked
from tfwatchd.sources.stacks.marks import Call
from tfwatchd.sources.stacks.py_spy import Thread, Unreadable

MAX_PROCESSES = 256
AT_ONCE = 4
# Past this, only the kernel's view of the remaining processes is taken.
BUDGET_SECONDS = 10
# A loop that polls is at a few places in turn.
MAX_SAMPLES = 3
OWN_CALLS = 3
_NO_TRAINING = (StackActivity.OTHER, StackActivity.NETWORK, StackActivity.LOCK)
_BY_BLOCKER = {
    Blocker.SOCKET: StackActivity.NETWORK,
    Blocker.FILE_LOCK: StackActivity.LOCK,
    Blocker.FULL_PIPE: StackActivity.OUTPUT,
}


class Seen(NamedTuple):
    place: StackLocation
    stack: tuple[Call, ...] = ()  # the last sample, even if no two agreed
    blocked: str = ""
    problem: str = ""

    @property
    def words(self) -> str:
        """Follows "is"."""
        return ", ".join(filter(None, [f"in {describe(self.stack)}" if self.place.stack else "", self.blocked]))


def describe(stack: Sequence[Call]) -> str:
    calls = marks.shown_calls(stack)[:OWN_CALLS]
    return ", called from ".join(f"{call.function} ({os.path.basename(call.file)}:{call.line})" for call in calls)


def digest(stack: Sequence[Call]) -> str:
    return f"{zlib.crc32(repr(stack).encode()):08x}"


def take(job: JobReading, reads_stacks: bool, access: Access) -> list[Seen]:
    """It can hang. Ranks come before their children."""
    parts = job.parts
    places = [StackLocation(part.pid, part.pid, rank=part.rank) for part in parts]
    for part in parts:
        # A loader's workers start in the order of their numbers.
        workers = {pid: number for number, pid in enumerate(sorted(part.loader_pids))}
        children = (pid for pid in part.pids if pid != part.pid and (pid in workers or processes.is_python(pid)))
        places += [StackLocation(pid, part.pid, rank=part.rank, worker=workers.get(pid)) for pid in children]
    deadline = time.monotonic() + BUDGET_SECONDS * reads_stacks
    with ThreadPoolExecutor(AT_ONCE) as pool:
        return list(pool.map(lambda place: _look(place, deadline, access), places[:MAX_PROCESSES]))


def _look(place: StackLocation, deadline: float, access: Access) -> Seen:
    reads = time.monotonic() < deadline
    problem = ""
    samples: list[list[Thread]] = []
    threads: list[Thread] = []
    try:
        while reads and len(samples) < MAX_SAMPLES and not _agrees(samples, 0):
            threads = py_spy.dump(place.pid)
            samples.append(threads)
    except Unreadable as error:
        problem = str(error)
    if not threads:
        return _seen(place, (), blockers.of(place.pid, place.pid, reads, access), False)._replace(problem=problem)
    main = blockers.of(place.pid, _tids(place.pid).get(threads[0].tid, place.pid), reads, access)
    seen = _seen(place, marks.own_part(threads[0].stack), main, _agrees(samples, 0))
    is_exiting = seen.place.within is StackActivity.EXITING or marks.script_has_ended(threads[0].stack)
    others = [at for at, thread in enumerate(threads[1:], 1) if _has_work(thread.stack)]
    is_fed_by_workers = any("dataloader.py" in call.file for call in seen.stack)
    if others and marks.waits_for_a_task(seen.stack) and not (main.blocker or is_fed_by_workers):
        seen = _awaited_thread(replace(place, in_thread=True), samples, others, access) or seen
    if is_exiting and seen.place.within in _NO_TRAINING:
        seen = seen._replace(place=replace(seen.place, within=StackActivity.EXITING))
    return seen._replace(place=replace(seen.place, is_alone=not others))


def _awaited_thread(
    place: StackLocation, samples: Sequence[list[Thread]], others: Sequence[int], access: Access
) -> Seen | None:
    """Such as the one that prefetches the batches. One that only sleeps is more likely a monitor."""
    tids = _tids(place.pid)
    found = []
    for at in others:
        tid, stack = samples[-1][at]
        blocked = blockers.of(place.pid, tids[tid], reads_memory=True, access=access) if tid in tids else Blocked()
        seen = _seen(place, stack, blocked, _agrees(samples, at))
        if seen.place.within is StackActivity.LOADING or not (
            seen.place.doing is StackActivity.SLEEPING or marks.waits_for_a_task(stack)
        ):
            found.append(seen)
    return min(
        found, key=lambda seen: (seen.place.within is not StackActivity.LOADING, not seen.place.blocker), default=None
    )


def _agrees(samples: Sequence[list[Thread]], at: int) -> bool:
    """A thread that runs on while it is read can give a stack that never was."""
    return any(thread in earlier for earlier in samples[:-1] for thread in samples[-1][at : at + 1])


def _tids(pid: int) -> dict[int | None, int]:
    """By the ids that a process in a container knows its threads by, and by ours."""
    found: dict[int | None, int] = {}
    for tid in processes.numbered(f"/proc/{pid}/task"):
        found.setdefault(processes.inner_pid(tid), tid)
        found[tid] = tid
    return found


def _has_work(stack: Sequence[Call]) -> bool:
    return any(call.is_own for call in stack) or StackActivity.LOADING in marks.activities(stack)


def _doing(place: StackLocation, stack: Sequence[Call], blocked: Blocked) -> tuple[StackActivity, Blocked]:
    """With what of the kernel's view bears on it."""
    inner = next(iter(marks.activities(stack)), StackActivity.OTHER)
    if inner in (StackActivity.COLLECTIVE, StackActivity.GPU_WAIT):  # which wait on sockets and timers of their own
        return inner, Blocked()
    if blocked.blocker in _BY_BLOCKER:
        return _BY_BLOCKER[blocked.blocker], blocked
    if inner is StackActivity.LOCK:  # a lock file that is polled
        return inner, blocked._replace(blocker=Blocker.FILE_LOCK)
    if place.pid != place.top and not _has_work(stack) and inner is not StackActivity.COMPILING:
        return StackActivity.IDLE, Blocked()
    if blocked.wait is Wait.TIMER and inner is not StackActivity.NETWORK:
        return StackActivity.SLEEPING, blocked
    if inner is StackActivity.OTHER and marks.waits_for_a_task(stack):
        return StackActivity.LOCK, blocked
    return inner, blocked


def _seen(place: StackLocation, stack: Sequence[Call], blocked: Blocked, is_trusted: bool) -> Seen:
    if stack:
        doing, blocked = _doing(place, stack, blocked)
        within = marks.work_of(marks.activities(stack))
        place = replace(
            place, in_own_code=code.is_in_own_code(stack), awaits_a_rank=code.awaits_a_rank(place.pid, stack[0])
        )
    else:
        doing = _BY_BLOCKER.get(blocked.blocker, StackActivity.UNKNOWN)
        within = StackActivity.UNKNOWN
    place = replace(
        place,
        doing=doing,
        within=within,
        blocker=blocked.blocker,
        stack=digest(stack) if is_trusted else "",
        other_pid=blocked.other_pid,
        other_program=clean(kernel.read_or_empty(f"/proc/{blocked.other_pid}/comm").strip()),
    )
    return Seen(place, tuple(stack), blocked.words)
