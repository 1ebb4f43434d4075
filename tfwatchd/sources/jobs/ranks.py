"""Which processes on this host are ranks of one job."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from operator import attrgetter

from tfwatchd.sources.jobs import ray
from tfwatchd.sources.jobs.identities import Identities, Identity
from tfwatchd.sources.jobs.schedulers import Place
from tfwatchd.sources.linux import kernel, processes, sockets
from tfwatchd.sources.linux.processes import Stat
from tfwatchd.sources.linux.table import ProcessTable

MAX_RANKS = 64
# PyTorch names the threads of a process group. They tell a rank whose variables were set after it began.
_COLLECTIVE_THREAD = re.compile(r"pt_nccl|pt_gloo|gloo_tcp")
# Until then a child may still be its parent's copy, about to exec.
MIN_CPU_SECONDS = 0.05


def _thread_names(stat: Stat) -> str:
    tids = processes.numbered(f"/proc/{stat.pid}/task")
    return "".join(kernel.read_or_empty(f"/proc/{stat.pid}/task/{tid}/comm") for tid in tids)


def _communicates(stat: Stat) -> bool:
    return bool(_COLLECTIVE_THREAD.search(_thread_names(stat)))


def is_rank(stat: Stat, identity: Identity) -> bool:
    """A launcher gives a place to anything that it starts, such as a simulation or another launcher."""
    names = _thread_names(stat) if identity.place else ""
    # JAX and TensorFlow reach their other ranks through gRPC.
    return bool(_COLLECTIVE_THREAD.search(names)) or ("\ntf_" in names and "\ngrpc_" in names)


def _connected_to(hub: Stat, stats: Iterable[Stat]) -> list[Stat]:
    """With the hub itself."""
    ends = sockets.far_ends(hub.pid)
    return [stat for stat in stats if stat.pid == hub.pid or ends & sockets.held_by(stat.pid)]


def _has_met(stat: Stat, tasks: Collection[Stat]) -> bool:
    """Whether it has a process group, or a connection to another of the tasks. One that is alone here may have any."""
    connections = _connected_to(stat, tasks)[1:] if len(tasks) > 1 else sockets.far_ends(stat.pid)
    return _communicates(stat) or bool(connections)


def _job_of(stat: Stat, uid: int, place: Place) -> Hashable:
    network = kernel.link(f"/proc/{stat.pid}/ns/net") if place.is_private else ""
    return uid, place.group, place.size, place.has_local_rank, network


def _python(pid: int) -> Stat | None:
    stat = processes.read_stat(pid) if processes.is_python(pid) else None
    return stat if stat and stat.own_cpu_seconds >= MIN_CPU_SECONDS and stat.name != processes.LOADER_NAME else None


def launcher(stat: Stat) -> Stat | None:
    """The nearest Python above a rank that was started with restarts allowed."""
    return next((above for above in processes.ancestors(stat) if processes.is_python(above.pid)), None)


class Ranks:
    def __init__(self, table: ProcessTable, identities: Identities, dropped: Counter[str]) -> None:
        self._table = table
        self._identities = identities
        self._dropped = dropped

    def around(self, stat: Stat) -> dict[int, Stat]:
        """The ranks of the job that the process is a rank of, by their numbers. Empty if it is none."""
        identity = self._identity(stat)
        found = self._by_environment(stat, identity.uid, identity.place) if identity.place else {}
        found = found if len(found) > 1 else self._by_threads(stat, identity) or found
        self._dropped["ranks"] += max(0, len(found) - MAX_RANKS)
        return dict(sorted(found.items())[:MAX_RANKS])

    def _identity(self, stat: Stat) -> Identity:
        return self._identities.of(stat) or Identity()

    def _by_environment(self, stat: Stat, uid: int, own: Place) -> dict[int, Stat]:
        job = _job_of(stat, uid, own)
        members = {stat.pid: stat}
        numbers = {stat.pid: own.rank}
        for other in filter(None, map(_python, set(self._table.pids) - {stat.pid})):
            identity = self._identity(other)
            if identity.place and _job_of(other, identity.uid, identity.place) == job:
                members[other.pid] = other
                numbers[other.pid] = identity.place.rank
        # A rank's helpers inherit its variables.
        tops = [member for pid, member in members.items() if numbers.get(member.parent) != numbers[pid]]
        # An earlier attempt may have left orphans, and two trials under Ray can have one name. The last counts.
        fellows = set(map(attrgetter("pid"), self._at_its_store(stat)))
        tops.sort(key=lambda top: (top.pid in fellows, -abs(top.start_ticks - stat.start_ticks)))
        found = {numbers[member.pid]: member for member in (*tops, stat)}
        return {} if own.may_be_independent and not _has_met(stat, found.values()) else found

    def _by_threads(self, stat: Stat, own: Identity) -> dict[int, Stat]:
        if not _communicates(stat):
            return {}
        parent = _python(stat.parent)
        if parent and _communicates(parent):  # as in Lightning, where the first rank starts the others
            found = [parent, *self._communicating_children(parent.pid)]
        elif parent and self._is_spawned(stat, parent):
            found = [child for child in self._communicating_children(parent.pid) if self._is_spawned(child, parent)]
        else:
            found = self._at_its_store(stat) or [stat, *self._communicating_children(stat.pid)]
        # A launcher that starts one process a host leaves it to each to start as many ranks.
        first = own.place.rank * len(found) if own.place else 0
        return dict(enumerate(found, first)) if len(found) > 1 else {}

    def _is_spawned(self, child: Stat, parent: Stat) -> bool:
        identity = self._identity(child)
        return identity.spawned or identity.command == self._identity(parent).command

    def _at_its_store(self, stat: Stat) -> list[Stat]:
        """Ray's workers are all children of one raylet. Those of one job are connected to its first rank."""
        workers = self._communicating_children(stat.parent) if ray.TRAIN_NAME.match(stat.name) else []
        return max((_connected_to(hub, workers) for hub in _connected_to(stat, workers)), key=len, default=[])

    def _communicating_children(self, parent: int) -> list[Stat]:
        found = filter(_communicates, filter(None, map(_python, self._table.children(parent))))
        return sorted(found, key=lambda child: (child.start_ticks, child.pid))
