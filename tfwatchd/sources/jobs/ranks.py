"""Which processes on this host are ranks of one job."""

import re
from collections import Counter
from collections.abc import Iterable

from tfwatchd.sources.jobs.identities import Identities, Identity
from tfwatchd.sources.linux import kernel, processes, sockets
from tfwatchd.sources.linux.processes import Stat
from tfwatchd.sources.linux.table import ProcessTable

MAX_RANKS = 64
# PyTorch names the threads of a process group. They tell a rank whose variables were set after it began.
_COLLECTIVE_THREAD = re.compile(r"pt_nccl|pt_gloo|gloo_tcp")
# Until then a child may still be its parent's copy, about to exec.
MIN_CPU_SECONDS = 0.05


def _communicates(stat: Stat) -> bool:
    names = (f"/proc/{stat.pid}/task/{tid}/comm" for tid in processes.numbered(f"/proc/{stat.pid}/task"))
    return any(_COLLECTIVE_THREAD.match(kernel.read_or_empty(name)) for name in names)


def _has_met(stat: Stat, tasks: Iterable[Stat]) -> bool:
    """Whether it has a process group, or a connection to another of the tasks. One that is alone here may have any."""
    others = [sockets.held_by(task.pid) for task in tasks if task.pid != stat.pid]
    ends = sockets.far_ends(stat.pid)
    return _communicates(stat) or bool(ends.intersection(set().union(*others)) if others else ends)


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
        found = self._by_environment(stat, identity) if identity.place else {}
        found = found if len(found) > 1 else self._by_threads(stat) or found
        self._dropped["ranks"] += max(0, len(found) - MAX_RANKS)
        return dict(sorted(found.items())[:MAX_RANKS])

    def _identity(self, stat: Stat) -> Identity:
        return self._identities.of(stat) or Identity()

    def _by_environment(self, stat: Stat, own: Identity) -> dict[int, Stat]:
        assert own.place
        network = kernel.link(f"/proc/{stat.pid}/ns/net")
        members = {
            member.pid: (member, identity.place)
            for member in (stat, *filter(None, map(_python, self._table.pids)))
            if (identity := self._identity(member)).place
            and (identity.uid, identity.place.group, identity.place.size) == (own.uid, own.place.group, own.place.size)
            and bool(identity.place.local_rank) == bool(own.place.local_rank)  # an operator gives the launcher a rank
            and (not own.place.is_private or kernel.link(f"/proc/{member.pid}/ns/net") == network)
        }
        # A rank's helpers inherit its variables, and an earlier attempt may have left orphans.
        tops = [
            (member, place)
            for member, place in members.values()
            if member is stat or member.parent not in members or members[member.parent][1] != place
        ]
        tops.sort(key=lambda top: (top[0].pid != stat.pid, abs(top[0].start_ticks - stat.start_ticks)), reverse=True)
        found = {place.rank: member for member, place in tops}
        return {} if own.place.may_be_independent and not _has_met(stat, found.values()) else found

    def _by_threads(self, stat: Stat) -> dict[int, Stat]:
        if not _communicates(stat):
            return {}
        parent = _python(stat.parent)
        if parent and _communicates(parent):  # as in Lightning, where the first rank starts the others
            found = [parent, *self._communicating_children(parent)]
        elif parent and self._is_spawned(stat, parent):
            found = [child for child in self._communicating_children(parent) if self._is_spawned(child, parent)]
        else:
            found = [stat, *self._communicating_children(stat)]
        return dict(enumerate(found)) if len(found) > 1 else {}

    def _is_spawned(self, child: Stat, parent: Stat) -> bool:
        identity = self._identity(child)
        return identity.spawned or identity.command == self._identity(parent).command

    def _communicating_children(self, parent: Stat) -> list[Stat]:
        found = filter(_communicates, filter(None, map(_python, self._table.children(parent.pid))))
        return sorted(found, key=lambda child: (child.start_ticks, child.pid))
