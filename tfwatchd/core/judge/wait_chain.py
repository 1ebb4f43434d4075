"""Follows a wait to its end: seven ranks wait for the eighth, the eighth for a worker, and the worker for a socket."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from tfwatchd.core.frame.stacks import Blocker, StackActivity, StackLocation

RESTING = (StackActivity.IDLE, StackActivity.UNKNOWN)
_WAITS_FOR_OTHERS = (StackActivity.INPUT_WAIT, StackActivity.LOCK, StackActivity.EXITING, StackActivity.UNKNOWN)
_WORDS = {
    StackActivity.TRAINING: "is inside a training step",
    StackActivity.INPUT_WAIT: "waits for input",
    StackActivity.LOADING: "is stuck loading data",
    StackActivity.COLLECTIVE: "waits in a collective",
    StackActivity.GPU_WAIT: "waits for its GPU",
    StackActivity.EVALUATING: "is stuck in an evaluation",
    StackActivity.SAVING: "is stuck saving",
    StackActivity.COMPILING: "is stuck compiling",
    StackActivity.NETWORK: "waits on the network",
    StackActivity.LOCK: "waits on a lock",
    StackActivity.OUTPUT: "cannot write its output",
    StackActivity.SLEEPING: "is asleep",
    StackActivity.EXITING: "is stuck exiting",
}


class Chain(NamedTuple):
    top: StackLocation  # the rank, or the job's lead
    end: StackLocation  # the last process that is waited for
    has_odd_rank: bool  # the other ranks wait for `top`
    waiting_ranks: int  # of those, how many are seen in a collective or a step, or on a spinning GPU
    idle_workers: int

    @property
    def who(self) -> str:
        end = self.end
        rank = "" if self.top.rank is None else f"rank {self.top.rank}"
        if end is self.top:
            name = rank or "the main process"
        else:
            name = "a child process" if end.worker is None else f"worker {end.worker}"
            if rank:
                name += f" of {rank}"
        if end.in_thread:
            name = f"a thread of {name}"
        return f"{name} (pid {end.pid})"

    @property
    def subject(self) -> str:
        """For a summary."""
        if self.end.worker is not None or (self.end.within is StackActivity.LOADING and self.end is not self.top):
            return "a loader"
        return "it" if self.end is self.top else "a child process"

    @property
    def verb(self) -> str:
        """Empty if it is not known."""
        return "is stuck on a file" if self.end.blocker is Blocker.FILE else _WORDS.get(self.end.doing, "")


_NOWHERE = StackLocation(0, 0)
NO_CHAIN = Chain(_NOWHERE, _NOWHERE, False, 0, 0)


def waits_for_a_rank(place: StackLocation) -> bool:
    return place.awaits_a_rank or place.doing in (StackActivity.COLLECTIVE, StackActivity.GPU_WAIT)


def meets_the_others(place: StackLocation) -> bool:
    """Where a rank waits for them. DDP's backward pass holds a collective, but the job's own forward pass does not."""
    in_a_framework = place.doing is StackActivity.TRAINING and not place.in_own_code
    return in_a_framework or waits_for_a_rank(place)


def follow(
    places: Sequence[StackLocation], lead: int, spinning: Collection[int] = (), unused: Collection[int] = ()
) -> Chain:
    """The last two are the pids of the ranks whose GPUs spin, and of those whose GPUs are idle."""
    tops = [_beside_a_spin(place) if place.pid in spinning else place for place in places if place.pid == place.top]
    odd = _awaited_rank(tops, spinning, unused) if len(tops) > 1 else None
    if (top := odd or next((place for place in tops if place.pid == lead), None)) is None:
        return NO_CHAIN
    children = [place for place in places if place.top == top.pid != place.pid]
    workers = [place for place in children if place.worker is not None]
    if workers and top.doing is StackActivity.INPUT_WAIT:
        children = workers
    busy = [place for place in children if place.blocker or place.doing not in RESTING]
    end = _rarest(busy) if busy and top.doing in _WAITS_FOR_OTHERS and not top.blocker else top
    waiting = [place for place in tops if meets_the_others(place) or place.pid in spinning]
    others = sum(odd is not None and place is not odd for place in waiting)
    idle = sum(place.doing is StackActivity.IDLE for place in workers)
    return Chain(top, end, odd is not None, others, idle)


def _beside_a_spin(rank: StackLocation) -> StackLocation:
    """A call to NCCL returns once it is queued. The wait comes at the next .item() or copy, which has no frame."""
    doing = StackActivity.GPU_WAIT if rank.doing is StackActivity.OTHER else rank.doing
    return replace(rank, doing=doing, in_own_code=False)


def _awaited_rank(
    ranks: Sequence[StackLocation], spinning: Collection[int], unused: Collection[int]
) -> StackLocation | None:
    if spinning and (absent := [place for place in ranks if place.pid in unused]):
        return _odd_rank(absent) or _rarest(absent)
    odd = _odd_rank(ranks)
    # Often one rank alone logs the loss, and so waits at another line.
    return None if odd and odd.pid in spinning and odd.doing is StackActivity.GPU_WAIT else odd


def _odd_rank(ranks: Sequence[StackLocation]) -> StackLocation | None:
    in_step = any(map(meets_the_others, ranks))
    apart = [place for place in ranks if not meets_the_others(place) and place.doing is not StackActivity.UNKNOWN]
    # Without stacks, a rank that the kernel has wait for something is the only sign.
    if 0 < len(apart) < len(ranks) and (in_step or any(place.blocker for place in apart)):
        return _rarest(apart)
    counts = Counter(place.stack for place in ranks)
    common, most = counts.most_common(1)[0]
    odd = _rarest(ranks)
    return odd if common and odd.stack and counts[odd.stack] < most else None


def _rarest(places: Sequence[StackLocation]) -> StackLocation:
    counts = Counter(place.stack for place in places)
    pids = {place.pid for place in places}

    def standing(place: StackLocation) -> tuple[bool, bool, int, int]:
        # One that waits for a lock of another of them is not the end.
        return place.other_pid in pids - {place.pid}, not place.blocker, counts[place.stack], place.pid

    return min(places, key=standing)
