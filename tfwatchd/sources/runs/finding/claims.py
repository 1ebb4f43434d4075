"""Gives each console, table and W&B file of the suspects its writers. It reads their file systems, so it can hang."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from tfwatchd.formats import tables, wandb
from tfwatchd.formats.console import log as console
from tfwatchd.formats.console import screen
from tfwatchd.formats.opening import open_plain
from tfwatchd.sources.linux import mounts
from tfwatchd.sources.runs.files import Found
from tfwatchd.sources.runs.finding.authors import Authors, Claim
from tfwatchd.sources.runs.finding.consoles import Console
from tfwatchd.sources.runs.finding.finder import Suspect
from tfwatchd.sources.runs.finding.search import Search
from tfwatchd.sources.runs.writers import Descriptor

HEAD_BYTES = 8192
# A helper process writes W&B's run file. The trainer holds this log beside it for as long as the run lasts.
_WANDB_LOG = re.compile(r"(.*/(?:offline-)?run-\d+_\d+-([^/]+))/logs/debug\.log")

# By a file's key: the descriptor that it was first seen through, and the logs that it stands for.
_Known = dict[object, tuple[Descriptor, tuple[Found, ...]]]


class Claims:
    def __init__(self, everywhere: bool) -> None:
        self._search = Search(everywhere)
        self._authors = Authors()
        self._known: _Known = {}

    def poll(self, suspects: Sequence[Suspect], remembered: Collection[tuple[str, str]]) -> tuple[Found, ...]:
        searched = self._search.poll(suspects)
        known = self._known
        self._known = {}
        logs: list[Found] = []
        holders = defaultdict[Found, list[Suspect]](list)
        neighbours = defaultdict[Found, list[Suspect]](list)  # of the tables that lie in their folders
        printed = defaultdict[str, list[str]](list)
        parents = set()
        for suspect in suspects:
            key = suspect.stat.key
            logs += searched[key].events
            if suspect.console:
                parents.add(suspect.stat.parent)
                for found in self._held_by(suspect, suspect.console, known):
                    holders[found].append(suspect)
                    printed[key].append(found.path)
                for found in searched[key].tables:
                    neighbours[found].append(suspect)

        candidates = neighbours | holders
        claims = {}
        for found, own in candidates.items():
            is_held = found in holders
            if not is_held or _is_doubtful(found, own, parents):
                stats = sorted((suspect.stat for suspect in own), key=lambda stat: stat.start_ticks)
                known_writers = tuple(stat for stat in stats if (stat.key, found.label) in remembered)
                claims[found.path] = Claim(stats, is_held, known_writers)
        authors = self._authors.poll(claims, printed)
        for found, own in candidates.items():
            has_framework = any(suspect.has_framework for suspect in own)
            writers = authors.get(found.path, (own[0].stat,))
            identity = own[0].identity if writers == (own[0].stat,) else None
            logs.append(found._replace(writers=writers, needs_loss=not has_framework, identity=identity))
        return tuple(logs)

    def _held_by(self, suspect: Suspect, output: Console, known: _Known) -> list[Found]:
        """A file that several hold is reached through the first that was seen, so a newcomer keeps its path."""
        logs = list(output.container_logs)
        for descriptor in (*output.files, *suspect.held):
            if descriptor.key not in self._known:
                first, found = known.get(descriptor.key, (descriptor, ()))
                if not (found and (first == descriptor or first.is_open())):
                    first = descriptor
                    found = tuple(_logs(descriptor, descriptor in output.files))
                self._known[descriptor.key] = first, found
            logs += self._known[descriptor.key][1]
        return [log for log in dict.fromkeys(logs) if log.format != screen.NAME or output.unreadable]


def _is_doubtful(found: Found, holders: list[Suspect], parents: Collection[int]) -> bool:
    """A process with suspects below it may only be their launcher, which relays their output but no table."""
    may_relay = found.format != tables.NAME and holders[0].stat.pid in parents
    return found.format != wandb.NAME and (len(holders) > 1 or may_relay)


def _logs(descriptor: Descriptor, is_output: bool) -> Iterator[Found]:
    """Nothing while a file is too short to tell."""
    pid = descriptor.pid
    target = descriptor.target
    reached = mounts.reach(pid, target)
    through = f"/proc/{pid}/fd/{descriptor.fd}"
    if run := _WANDB_LOG.fullmatch(target):
        yield Found(*mounts.reach(pid, f"{run[1]}/run-{run[2]}.wandb"), format=wandb.NAME)
        yield Found(*mounts.reach(pid, f"{run[1]}/files/output.log"), format=screen.NAME)
    elif is_output:
        yield Found(through, reached.path, console.NAME)
    elif tables.may_be(os.path.basename(target)):
        yield Found(*reached, format=tables.NAME)
    else:
        head = b""
        with contextlib.suppress(OSError), open(open_plain(through), "rb") as file:
            head = file.read(HEAD_BYTES)
        if tables.looks_like(head):
            yield Found(*reached, format=tables.NAME)
        elif head.count(b"\n") > 1 or len(head) == HEAD_BYTES:
            yield Found(through, reached.path, console.NAME)
