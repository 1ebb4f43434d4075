"""Who writes a file that several processes hold, or that none does: a file grows only when its writer writes."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from tfwatchd.sources.linux import kernel, processes
from tfwatchd.sources.linux.processes import Stat
from tfwatchd.sources.runs import folders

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
    remembered: tuple[Stat, ...] = ()  # those that were known to write it


class _Sample(NamedTuple):
    size: int
    before: Counter[str]  # the bytes that each one had written just before the size was read
    after: Counter[str]
    printed: Mapping[str, int]  # the size of its consoles


def written_bytes(stats: Iterable[Stat]) -> Counter[str]:
    """By each main thread: a launcher relays its ranks' output on others, and loaders send their batches on others."""
    return Counter(
        {stat.key: kernel.table(f"/proc/{stat.pid}/task/{stat.pid}/io", "wchar:").get("wchar:", 0) for stat in stats}
    )


def regular_writers(stats: Sequence[Stat], growths: Counter[str]) -> list[Stat]:
    """Those that wrote as a file grew more than half as often as any other. `growths` goes by process key."""
    most = max(growths[stat.key] for stat in stats)
    return [stat for stat in stats if 2 * growths[stat.key] > most]


def _works_for(stat: Stat, pids: Collection[int]) -> bool:
    """A worker's answers to its trainer count as written bytes too. A fork server may stand between the two."""
    parent = processes.read_stat(stat.parent)
    return parent is not None and (parent.pid in pids or parent.parent in pids)


def _size(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return 0


class _File:
    def __init__(self, path: str) -> None:
        self.path = path
        self.writers: tuple[Stat, ...] = ()
        self.grew_at = 0  # the number of the poll
        self._last: _Sample | None = None
        self._polls = 0
        self._growths: Counter[str] = Counter()  # in which each one wrote
        self._is_certain = False

    def look(self, claim: Claim, consoles: Mapping[str, Sequence[str]], others: Iterable["_File"], poll: int) -> None:
        stats = {stat.key: stat for stat in claim.stats}
        self._polls += 1
        self.writers = tuple(stat for stat in self.writers if stat.key in stats)
        if not (self.writers or self.grew_at):
            self.writers = claim.remembered[:1]
        is_settled = max(self._growths.values(), default=0) >= SETTLED_GROWTHS
        if self.writers and (self._is_certain or (is_settled and self._polls % SETTLED_POLLS)):
            return
        before = written_bytes(claim.stats)
        size = _size(self.path)
        printed = {key: sum(map(_size, consoles.get(key, ()))) for key in stats}
        now = _Sample(size, before, written_bytes(claim.stats), printed)
        last = self._last or now
        self._last = now
        wrote = Counter({key: now.after[key] - last.before[key] for key in stats.keys() & last.before})
        if claim.is_console:
            if now.size != last.size:
                self.grew_at = poll
                self._count_growth(list(+wrote))
            self._judge_console(claim.stats, now)
        elif (growth := now.size - last.size) > 0:
            able = [stat for key, stat in stats.items() if wrote[key] >= growth]
            exact = [stat for stat in able if wrote[stat.key] - printed[stat.key] + last.printed[stat.key] == growth]
            self._judge_table(able, exact, others, is_alone=len(stats) == 1)
            self.grew_at = poll

    def _count_growth(self, keys: list[str]) -> None:
        if not keys and self._growths.total() <= BANNER_GROWTHS:
            self._growths.clear()
        self._growths.update(keys)

    def _judge_console(self, stats: list[Stat], now: _Sample) -> None:
        # If it grew and none wrote, another thread did, as when a launcher relays its ranks' output.
        if self.grew_at:
            busy = {stat.pid: stat for stat in regular_writers(stats, self._growths)}
            self.writers = tuple(stat for stat in busy.values() if not _works_for(stat, busy))
        elif not self.writers and self._polls >= QUIET_POLLS:
            self.writers = (max(stats, key=lambda stat: now.after[stat.key]),)

    def _judge_table(self, able: list[Stat], exact: list[Stat], others: Iterable["_File"], is_alone: bool) -> None:
        """The `able` wrote as much as it grew, and the `exact` no more, apart from what they printed."""
        name = os.path.basename(self.path)
        rivals = [file for file in others if file is not self and os.path.basename(file.path) == name]
        if len(exact) == 1:
            # Two jobs that log alike can match by chance, but not while only one file of that name grows.
            self.writers = tuple(exact)
            self._is_certain = is_alone and not rivals
        elif not any(stat.key == writer.key for stat in able for writer in self.writers):
            taken = {stat.key for rival in rivals if rival.grew_at > self.grew_at for stat in rival.writers}
            # Where other hosts write too, it proves nothing that a process wrote as much as the file grew.
            likely = exact if exact or folders.is_shared(self.path) else able
            self.writers = tuple(stat for stat in likely if stat.key not in taken)[:1]


class Authors:
    def __init__(self) -> None:
        self._files: dict[str, _File] = {}
        self._polls = 0

    def poll(self, claims: Mapping[str, Claim], consoles: Mapping[str, Sequence[str]]) -> dict[str, tuple[Stat, ...]]:
        """Both the claims and the writers go by path, and the consoles' paths by process key. It can hang."""
        self._polls += 1
        self._files = {path: self._files.get(path) or _File(path) for path in claims}
        writers = {}
        for path, file in self._files.items():
            file.look(claims[path], consoles, self._files.values(), self._polls)
            writers[path] = file.writers
        return writers
