"""Finds the process that the others wait for in an answer of RAS. Any job can make one up, so none is trusted."""

import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from operator import attrgetter, itemgetter
from typing import Any

from tfwatchd.core.frame.ras import Lag, Laggard

_ACCEPTED = b"OK\nOK\n"
_TOO_OLD = b"OK\nERROR: Unknown command"
# NCCL 2.28.7 and 2.28.9 leave out a comma in each missing rank.
_NO_COMMA = re.compile(rb'(?<=\d)(?=\n {10}"status")')
_HOST = re.compile(r"[A-Za-z0-9.:-]{1,64}")
_MAX_NUMBER = 2**63 - 1

Process = tuple[str, int]  # its host and its pid


class Unusable(Exception):
    """Its text is ours alone, and never quotes the answer."""


def lag(reply: bytes, pids: Collection[int]) -> Lag:
    """`pids` are the job's, as its processes know them."""
    if reply.startswith(_TOO_OLD):
        raise Unusable("that needs NCCL 2.28.7 or later")
    try:
        status = json.loads(_NO_COMMA.sub(b",", reply.removeprefix(_ACCEPTED)))
        return _lag(status["communicators"], pids)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise Unusable("its answer is not as NCCL writes it") from None


def _lag(communicators: Sequence[Any], pids: Collection[int]) -> Lag:
    places: dict[Process, tuple[int, int]] = {}
    launched = Counter[Process]()
    silent: dict[Process, bool] = {}  # whether each is dead
    behind = Counter[Process]()  # by how many collectives
    ahead = Counter[Process]()
    for communicator in sorted(communicators, key=itemgetter("size")):  # so that the largest numbers each process
        for rank in (*communicator["ranks"], *communicator["missing_ranks"]):
            places[_process(rank)] = _number(rank["rank"]), _number(communicator["size"])
        # One that answers and is missing has only not joined yet, or has left.
        for rank in communicator["missing_ranks"]:
            if rank["status"]["unresponsive"] is True:
                silent[_process(rank)] = rank["status"]["considered_dead"] is True
        counts = {_process(rank): _launched(rank) for rank in communicator["ranks"]}
        launched.update(counts)
        most = max(counts.values(), default=0)
        fewest = min(counts.values(), default=0)
        for process, count in counts.items():
            behind[process] += most - count
            ahead[process] += count - fewest
    if set(pids).isdisjoint(map(itemgetter(1), launched)):
        raise Unusable("its answer is about another job")
    # One that waits in one communicator falls behind in its others, through no fault of its own.
    awaited = set(silent) or set(+behind) - set(+ahead)
    found = [
        Laggard(*places[process], *process, launched.get(process), silent.get(process, False)) for process in awaited
    ]
    return Lag(min(found, key=attrgetter("rank", "host", "pid"), default=None), len(found))


def _process(rank: Any) -> Process:
    if not _HOST.fullmatch(rank["host"]):
        raise ValueError
    return rank["host"], _number(rank["pid"])


def _launched(rank: Any) -> int:
    return sum(map(_number, rank["collective_counts"].values()))


def _number(value: Any) -> int:
    """NCCL gives -1 for a pid that it does not know."""
    if type(value) is not int or not -1 <= value <= _MAX_NUMBER:
        raise ValueError
    return value
