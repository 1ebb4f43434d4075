"""Keeps each log linked to its writer, for as long as that has it open."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tfwatchd.core.history.progress import CONSOLES
from tfwatchd.sources.jobs.identities import Identities
from tfwatchd.sources.jobs.ranks import Ranks
from tfwatchd.sources.linux import owners, processes
from tfwatchd.sources.linux.processes import Stat
from tfwatchd.sources.runs import writers
from tfwatchd.sources.runs.files import LogFile
from tfwatchd.sources.runs.writers import Descriptor

MAX_SEARCH_DELAY_SECONDS = 300
# PyTorch opens its file for each write. A descriptor that lasted this many looks was not one of those.
HELD_LOOKS = 3


@dataclass
class Link:
    file: LogFile
    descriptor: Descriptor | None
    looks: int = 0
    closed_size: int | None = None


def held(links: Mapping[str, Link]) -> list[Link]:
    """The files to follow however old. A sweep that holds no descriptors must not keep all of its past trials."""
    live = [link for link in links.values() if link.closed_size is None and link.file.is_event_file]
    newest = max(live, key=lambda link: link.file.last_wall_time, default=None)
    return [link for link in live if link.descriptor or link is newest]


def _check_claim(links: dict[str, Link], link: Link, writers: Sequence[Stat] | None, pids: Collection[int]) -> None:
    # A link outlasts its claim, since a process that crashes loses its descriptors before it ends.
    link.closed_size = link.file.size if writers is None else None
    if writers is None:
        stale = not link.file.run and any(other.closed_size is None for other in links.values())
    else:
        stale = not writers or any(stat.pid not in pids for stat in writers)
    if stale:
        del links[link.file.path]


@dataclass
class _Search:
    """A file with no known writer. Looking through every process is costly, so it is done on growth, and ever less."""

    size: int = -1
    due: float = 0
    delay_seconds: float = 1
    after_wall_time: float = 0

    def postpone(self, now: float) -> None:
        self.due = now + self.delay_seconds
        self.delay_seconds = min(2 * self.delay_seconds, MAX_SEARCH_DELAY_SECONDS)


class Linker:
    def __init__(self, identities: Identities) -> None:
        self.unclaimed: frozenset[str] = frozenset()  # the names of files that are being written, and not followed
        self._identities = identities
        self._searches: dict[str, _Search] = {}
        self._scanned = False

    def check(self, links: dict[str, Link], files: Mapping[str, LogFile], pids: Collection[int]) -> None:
        """`pids` are the job's lead and its ranks."""
        gone = links.keys() - files.keys()
        inodes = {(file.inode, file.name) for file in files.values()} if gone else set()
        kept = {link.file.path for link in held(links)} if gone else set()
        for path, link in list(links.items()):
            owner = link.file.owner
            link.file = files.get(path, link.file)
            if link.file.owner != owner:
                del links[path]
            elif not link.file.is_event_file:
                _check_claim(links, link, link.file.writers if path in files else None, pids)
            elif path in gone and (path not in kept or (link.file.inode, link.file.name) in inodes):
                del links[path]  # retired, or renamed and about to be found again
            elif link.closed_size is not None:
                if link.file.size > link.closed_size and link.looks == 0:
                    # It opens the file anew when it has more to say.
                    link.closed_size = None
                    link.descriptor = None
                elif link.looks:
                    # Closing flushes, so measure from the next look.
                    link.closed_size = link.file.size
                    link.looks = 0
            elif link.descriptor and link.descriptor.is_open():
                link.looks += 1
            elif link.descriptor:
                if link.looks < HELD_LOOKS and writers.by_name(link.file, self._identities, writers.contained()):
                    link.descriptor = None
                else:
                    link.closed_size = link.file.size
                    link.looks = 1

    def release(self, links: Mapping[str, Link]) -> None:
        """Their writer has ended. Orphaned loaders keep a file open, so only a later record shows a new one."""
        for path, link in links.items():
            self._searches[path] = _Search(link.file.size, after_wall_time=time.time())

    def find(
        self,
        files: Mapping[str, LogFile],
        linked: Collection[str],
        remembered: Collection[tuple[str, str]],
        ranks: Ranks,
    ) -> Iterator[tuple[Stat, Link]]:
        now = time.monotonic()
        self._searches = {path: self._searches.get(path) or _Search() for path in files if path not in linked}
        yield from self._claimed(files, remembered, ranks, now)
        due = [
            files[path]
            for path, search in self._searches.items()
            if files[path].is_event_file
            and files[path].size != search.size
            and now >= search.due
            and files[path].last_wall_time >= search.after_wall_time
        ]
        if not due and self._scanned:
            return
        descriptors = writers.scan()
        self._scanned = True
        self.unclaimed = frozenset(descriptors) - {file.name for file in files.values()}
        contained = writers.contained() if due else {}
        for file in due:
            search = self._searches[file.path]
            search.size = file.size
            search.postpone(now)
            if found := writers.by_descriptor(file, descriptors):
                yield found[0], Link(file, found[1])
            elif stat := writers.by_name(file, self._identities, contained):
                yield stat, Link(file, None)

    def _claimed(
        self, files: Mapping[str, LogFile], remembered: Collection[tuple[str, str]], ranks: Ranks, now: float
    ) -> Iterator[tuple[Stat, Link]]:
        for path, search in self._searches.items():
            if not (file := files[path]).writers or now < search.due:
                continue
            first, *others = file.writers
            if not (file.shows_training or (first.key, file.label) in remembered) or not processes.is_alive(first):
                continue
            # Root opens the output of services and containers for them.
            if not (owners.agree(file.owner, first.pid) or (file.owner == 0 and file.format in CONSOLES)):
                continue
            # The lines of unrelated jobs that share one console cannot be told apart.
            if others and not {other.key for other in others} <= {rank.key for rank in ranks.around(first).values()}:
                search.postpone(now)
            else:
                yield first, Link(file, None)
