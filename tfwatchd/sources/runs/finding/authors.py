"""Who writes a file that several processes hold, or that none does: a file grows only when its writer writes."""

import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tfwatchd.sources.linux import kernel, mounts, processes
from tfwatchd.sources.linux.processes import Stat

# A shared console whose writers have shown this often is looked at only in every tenth poll.
SETTLED_GROWTHS = 5
SETTLED_POLLS = 10
# A console that has not grown in this many polls may be of a job that hung before we came.
QUIET_POLLS = 3
# A launcher prints a little at its start, and then only relays.
BANNER_GROWTHS = 3


class Claim(NamedTuple):
    """The processes that may write a file, oldest first."""

    stats: list[Stat]
    is_console: bool  # they all hold it; else it is a table that was found in their folders
    remembered: Collection[str] = ()  # the keys of those that were known to write it


class _Sample(NamedTuple):
    size: int
    before: Mapping[str, int]  # the bytes that each one's main thread had written just before the size was read
    after: Mapping[str, int]
    printed: Mapping[str, int]  # the size of its consoles


@dataclass
class _File:
    last: _Sample | None = None
    polls: int = 0
    growths: Counter[str] = field(default_factory=Counter)  # in which each one wrote
    writers: tuple[Stat, ...] = ()
    is_certain: bool = False
    grew_at: int = 0  # the number of the poll


def written_bytes(stat: Stat) -> int:
    """By its main thread: a launcher relays its ranks' output on others, and loaders send their batches on others."""
    return kernel.table(f"/proc/{stat.pid}/task/{stat.pid}/io", "wchar:").get("wchar:", 0)


def _works_for(stat: Stat, pids: Collection[int]) -> bool:
    """A worker's answers to its trainer count as written bytes too. A fork server may stand between the two."""
    parent = processes.read_stat(stat.parent) if len(pids) > 1 else None
    return parent is not None and (parent.pid in pids or parent.parent in pids)


def _size(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return 0


class Authors:
    def __init__(self) -> None:
        self._files: dict[str, _File] = {}
        self._polls = 0

    def poll(self, claims: Mapping[str, Claim], consoles: Mapping[str, Sequence[str]]) -> dict[str, tuple[Stat, ...]]:
        """Both the claims and the writers go by path, and the consoles' paths by process key. It can hang."""
        self._polls += 1
        self._files = {path: self._files.get(path) or _File() for path in claims}
        for path, claim in claims.items():
            file = self._files[path]
            keys = {stat.key for stat in claim.stats}
            file.writers = tuple(stat for stat in file.writers if stat.key in keys)
            file.polls += 1
            settled = max(file.growths.values(), default=0) >= SETTLED_GROWTHS
            if not (file.writers or file.grew_at):
                file.writers = tuple(stat for stat in claim.stats if stat.key in claim.remembered)[:1]
            if file.writers and (file.is_certain or (settled and file.polls % SETTLED_POLLS)):
                continue
            before = {stat.key: written_bytes(stat) for stat in claim.stats}
            size = _size(path)
            printed = {key: sum(map(_size, consoles.get(key, ()))) for key in keys}
            now = _Sample(size, before, {stat.key: written_bytes(stat) for stat in claim.stats}, printed)
            last = file.last
            file.last = now
            if last and claim.is_console:
                self._judge_console(file, claim, last, now)
            elif last and now.size > last.size:
                self._judge_table(path, claim, last, now)
        return {path: file.writers for path, file in self._files.items()}

    def _judge_console(self, file: _File, claim: Claim, last: _Sample, now: _Sample) -> None:
        if now.size != last.size:
            file.grew_at = self._polls
            wrote = [key for key, count in now.after.items() if count > last.before.get(key, count)]
            if not wrote and file.growths.total() <= BANNER_GROWTHS:
                file.growths.clear()
            file.growths.update(wrote)
        if most := max((file.growths[stat.key] for stat in claim.stats), default=0):
            busy = {stat.pid: stat for stat in claim.stats if 2 * file.growths[stat.key] > most}
            file.writers = tuple(stat for stat in busy.values() if not _works_for(stat, busy))
        elif file.grew_at:  # by another thread, as when a launcher relays its ranks' output
            file.writers = ()
        elif not file.writers and file.polls >= QUIET_POLLS:
            file.writers = (max(claim.stats, key=lambda stat: now.after[stat.key]),)

    def _judge_table(self, path: str, claim: Claim, last: _Sample, now: _Sample) -> None:
        file = self._files[path]
        growth = now.size - last.size
        stats = [stat for stat in claim.stats if stat.key in last.before]
        wrote = {stat.key: now.after[stat.key] - last.before[stat.key] for stat in stats}
        able = [stat for stat in stats if wrote[stat.key] >= growth]
        exact = [stat for stat in able if wrote[stat.key] - (now.printed[stat.key] - last.printed[stat.key]) == growth]
        if len(exact) == 1:
            # Two jobs that log alike can match by chance, but not while only one file of that name grows.
            file.writers = tuple(exact)
            file.is_certain = len(claim.stats) == 1 and not self._rivals(path)
        elif not any(stat.key == writer.key for stat in able for writer in file.writers):
            mount = mounts.holding(path, mounts.read())
            taken = {stat.key for rival in self._rivals(path) if rival.grew_at > file.grew_at for stat in rival.writers}
            # Where other hosts write too, it proves nothing that a process wrote as much as the file grew.
            likely = exact or ([] if mount and mount.is_shared else able)
            file.writers = tuple(stat for stat in likely if stat.key not in taken)[:1]
        file.grew_at = self._polls

    def _rivals(self, path: str) -> list[_File]:
        name = os.path.basename(path)
        return [file for other, file in self._files.items() if other != path and os.path.basename(other) == name]
