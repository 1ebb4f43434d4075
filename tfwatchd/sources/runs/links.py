"""Keeps each event file linked to its writer, for as long as that has it open."""

import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from tfwatchd.sources.jobs.identities import Identities
from tfwatchd.sources.linux.processes import Stat
from tfwatchd.sources.runs import writers
from tfwatchd.sources.runs.writers import Descriptor, EventFile

MAX_SEARCH_DELAY_SECONDS = 300
# PyTorch opens its file for each write. A descriptor that lasted this many looks was not one of those.
HELD_LOOKS = 3


@dataclass
class Link:
    file: EventFile
    descriptor: Descriptor | None
    looks: int = 0
    closed_size: int | None = None


def held(links: Mapping[str, Link]) -> list[Link]:
    """The files to follow however old. A sweep that holds no descriptors must not keep all of its past trials."""
    live = [link for link in links.values() if link.closed_size is None]
    newest = max(live, key=lambda link: link.file.last_wall_time, default=None)
    return [link for link in live if link.descriptor or link is newest]


@dataclass
class _Search:
    """A file with no known writer. Looking through every process is costly, so it is done on growth, and ever less."""

    size: int = -1
    due: float = 0
    delay_seconds: float = 1
    after_wall_time: float = 0


class Linker:
    def __init__(self, identities: Identities) -> None:
        self.unclaimed: frozenset[str] = frozenset()  # the names of files that are being written, and not followed
        self._identities = identities
        self._searches: dict[str, _Search] = {}
        self._scanned = False

    def check(self, links: dict[str, Link], files: Mapping[str, EventFile]) -> None:
        gone = links.keys() - files.keys()
        inodes = {(file.inode, file.name) for file in files.values()} if gone else set()
        kept = {link.file.path for link in held(links)} if gone else set()
        for path, link in list(links.items()):
            link.file = files.get(path, link.file)
            if path in gone and (path not in kept or (link.file.inode, link.file.name) in inodes):
                del links[path]  # retired, or renamed and about to be found again
            elif link.closed_size is not None:
                if link.file.size > link.closed_size and link.looks == 0:
                    link.closed_size, link.descriptor = None, None  # it opens the file anew when it has more to say
                elif link.looks:
                    link.closed_size, link.looks = link.file.size, 0  # closing flushes, so measure from the next look
            elif link.descriptor and link.descriptor.is_open():
                link.looks += 1
            elif link.descriptor:
                if link.looks < HELD_LOOKS and writers.by_name(link.file, self._identities):
                    link.descriptor = None
                else:
                    link.closed_size, link.looks = link.file.size, 1

    def release(self, links: Mapping[str, Link]) -> None:
        """Their writer has ended. Orphaned loaders keep a file open, so only a later record shows a new one."""
        for path, link in links.items():
            self._searches[path] = _Search(link.file.size, after_wall_time=time.time())

    def find(self, files: Mapping[str, EventFile], linked: Collection[str]) -> Iterator[tuple[Stat, Link]]:
        now = time.monotonic()
        self._searches = {path: self._searches.get(path) or _Search() for path in files if path not in linked}
        due = [
            files[path]
            for path, search in self._searches.items()
            if files[path].size != search.size
            and now >= search.due
            and files[path].last_wall_time >= search.after_wall_time
        ]
        if not due and self._scanned:
            return
        descriptors, self._scanned = writers.scan(), True
        self.unclaimed = frozenset(descriptors) - {file.name for file in files.values()}
        contained = writers.contained() if due else {}
        for file in due:
            search = self._searches[file.path]
            search.size, search.due = file.size, now + search.delay_seconds
            search.delay_seconds = min(2 * search.delay_seconds, MAX_SEARCH_DELAY_SECONDS)
            if found := writers.by_descriptor(file, descriptors):
                yield found[0], Link(file, found[1])
            elif stat := writers.by_name(file, self._identities, contained):
                yield stat, Link(file, None)
