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
from tfwatchd.sources.runs.finding.finder import Suspect
from tfwatchd.sources.runs.finding.search import Search
from tfwatchd.sources.runs.writers import Descriptor

HEAD_BYTES = 8192
# A helper process writes W&B's run file. The trainer holds this log beside it for as long as the run lasts.
_WANDB_LOG = re.compile(r"(.*/(?:offline-)?run-\d+_\d+-([^/]+))/logs/debug\.log")


class Claims:
    def __init__(self, everywhere: bool) -> None:
        self._search = Search(everywhere)
        self._authors = Authors()
        self._known: dict[Descriptor, tuple[Found, ...]] = {}

    def poll(self, suspects: Sequence[Suspect], remembered: Collection[tuple[str, str]]) -> tuple[Found, ...]:
        searched = self._search.poll(suspects)
        held = self._holders(suspects)
        unheld = defaultdict[Found, list[Suspect]](list)
        held_paths = {found.path for found in held}
        for suspect in suspects:
            for table in searched[suspect.stat.key].tables:
                if table.path not in held_paths:
                    unheld[table].append(suspect)

        def claim(found: Found, holders: list[Suspect]) -> Claim:
            stats = sorted((holder.stat for holder in holders), key=lambda stat: stat.start_ticks)
            return Claim(stats, found in held, [stat.key for stat in stats if (stat.key, found.label) in remembered])

        # A process with suspects below it may only be their launcher, which relays their output but no table.
        parents = {suspect.stat.parent for suspect in suspects if suspect.console}
        doubtful = {
            found: holders
            for found, holders in held.items()
            if found.format != wandb.NAME
            and (len(holders) > 1 or (found.format != tables.NAME and holders[0].stat.pid in parents))
        }
        printed = defaultdict(list)
        if unheld:
            for found, holders in held.items():
                for holder in holders:
                    printed[holder.stat.key].append(found.path)
        claims = {found.path: claim(found, holders) for found, holders in (doubtful | unheld).items()}
        authors = self._authors.poll(claims, printed)
        logs = [
            found._replace(
                writers=authors.get(found.path, (holders[0].stat,)),
                needs_loss=not any(holder.has_framework for holder in holders),
            )
            for found, holders in (held | unheld).items()
        ]
        return (*(event for result in searched.values() for event in result.events), *logs)

    def _holders(self, suspects: Sequence[Suspect]) -> dict[Found, list[Suspect]]:
        """In the order of their pids. A file that several hold is reached through the first."""
        known = self._known
        self._known = {}
        firsts: dict[object, Descriptor] = {}
        holders: dict[Found, list[Suspect]] = defaultdict(list)
        for suspect in suspects:
            if (output := suspect.console) is None:
                continue
            logs = list(output.container_logs)
            for descriptor in (*output.files, *suspect.held):
                first = firsts.setdefault(descriptor.key, descriptor)
                if first not in self._known:
                    self._known[first] = known.get(first) or tuple(_logs(first, first in output.files))
                logs += self._known[first]
            for found in dict.fromkeys(logs):
                if found.format != screen.NAME or output.unreadable:
                    holders[found].append(suspect)
        return holders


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
