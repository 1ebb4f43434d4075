"""Keeps each log linked to its writer, for as long as that has it open."""

import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from tfwatchd.core.frame.missing import known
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
    has_just_closed: bool = False


def held(links: Mapping[str, Link]) -> list[Link]:
    """The files to follow however old. A sweep that holds no descriptors must not keep all of its past trials."""
    live = [link for link in links.values() if link.closed_size is None and link.file.is_event_file]
    newest = max(live, key=lambda link: link.file.last_wall_time, default=None)
    return [link for link in live if link.descriptor or link is newest]


def _is_stale(link: Link, links: Mapping[str, Link], files: Mapping[str, LogFile], pids: Collection[int]) -> bool:
    file = link.file
    if file.is_event_file:
        # It has retired, or was renamed and is about to be found again. A job may write on to a deleted file.
        others = ((other.inode, other.name) for other in files.values())
        return file.path not in files and (link not in held(links) or (file.inode, file.name) in others)
    if file.writers is None:
        # A link outlasts its claim, since a process that crashes loses its descriptors before it ends.
        return not file.run and any(other is not link and other.closed_size is None for other in links.values())
    return not file.writers or any(stat.pid not in pids for stat in file.writers)


@dataclass
class _Search:
    """A file with no known writer. Looking through every process is costly, so it is done on growth, and ever less."""

    size: int = -1
    due: float = 0
    delay_seconds: float = 1
    after_wall_time: float = 0

    def is_left_over(self, file: LogFile) -> bool:
        """A launcher still holds the console when its ranks have ended, but the steps in it were theirs."""
        assert file.writers
        return file.writers[0].started_wall_time < self.after_wall_time and not known(file.series)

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
        for path, link in list(links.items()):
            owner = link.file.owner
            link.file = files.get(path) or link.file._replace(writers=None)
            if link.file.owner != owner or _is_stale(link, links, files, pids):
                del links[path]
            elif not link.file.is_event_file:
                link.closed_size = link.file.size if link.file.writers is None else None
            elif link.descriptor:
                self._check_descriptor(link, link.descriptor)

    def _check_descriptor(self, link: Link, descriptor: Descriptor) -> None:
        if link.closed_size is None:
            if descriptor.is_open():
                link.looks += 1
            elif link.looks < HELD_LOOKS and writers.by_name(link.file, self._identities, writers.contained()):
                link.descriptor = None
            else:
                link.closed_size = link.file.size
                link.has_just_closed = True
        elif link.has_just_closed:
            # Closing flushes, so measure from the next look.
            link.closed_size = link.file.size
            link.has_just_closed = False
        elif link.file.size > link.closed_size:
            # It opens the file anew when it has more to say.
            link.closed_size = None
            link.descriptor = None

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
        self._searches = {path: self._searches.get(path, _Search()) for path in files if path not in linked}
        due = []
        for path, search in self._searches.items():
            file = files[path]
            if now < search.due:
                continue
            if file.writers and _may_link(file, file.writers[0], remembered) and not search.is_left_over(file):
                first, *others = file.writers
                # The lines of unrelated jobs that share one console cannot be told apart.
                if others and {other.key for other in others} - {rank.key for rank in ranks.around(first).values()}:
                    search.postpone(now)
                else:
                    yield first, Link(file, None)
            elif file.is_event_file and file.size != search.size and file.last_wall_time >= search.after_wall_time:
                search.size = file.size
                search.postpone(now)
                due.append(file)
        if not due and self._scanned:
            return
        descriptors = writers.scan()
        self._scanned = True
        self.unclaimed = frozenset(descriptors) - {file.name for file in files.values()}
        contained = writers.contained()
        for file in due:
            if found := writers.by_descriptor(file, descriptors):
                yield found[0], Link(file, found[1])
            elif stat := writers.by_name(file, self._identities, contained):
                yield stat, Link(file, None)


def _may_link(file: LogFile, writer: Stat, remembered: Collection[tuple[str, str]]) -> bool:
    if not (file.shows_training or (writer.key, file.label) in remembered) or not processes.is_alive(writer):
        return False
    # Root opens the output of services and containers for them.
    return owners.agree(file.owner, writer.pid) or (file.owner == 0 and file.format in CONSOLES)
