"""Where a process's output can be read without taking it from the job. A pipe or a terminal is never read."""

import glob
import os
from collections.abc import Iterator
from typing import NamedTuple

from tfwatchd.formats.console import container
from tfwatchd.sources.jobs import wrappers
from tfwatchd.sources.jobs.identities import Identities, Identity
from tfwatchd.sources.linux import kernel, processes
from tfwatchd.sources.linux.processes import Stat
from tfwatchd.sources.runs import writers
from tfwatchd.sources.runs.files import Found, Pane
from tfwatchd.sources.runs.writers import Descriptor

# The pipes of `python train.py | ts | grep -v x | tee log`.
MAX_PIPES = 3
MAX_FILES = 4
# By the start of the container's id.
CONTAINER_LOGS = ("/var/lib/docker/containers/{id}*/{id}*-json.log", "/var/log/containers/*-{id}*.log")
_MPIRUN = ("mpirun", "mpiexec", "orterun", "prterun", "prte")
_UNREADABLE = (("pipe:", "a pipe"), ("socket:", "a socket"), ("/dev/null", "/dev/null"), ("/dev/", "a terminal"))


class Console(NamedTuple):
    targets: tuple[str, ...] = ()  # of its stdout and stderr
    files: tuple[Descriptor, ...] = ()  # its own, or those of a process that its output is piped to
    container_logs: tuple[Found, ...] = ()
    pane: Pane | None = None
    unreadable: str = ""  # where the rest goes


def targets_of(pid: int) -> tuple[str, ...]:
    return tuple(kernel.link(f"/proc/{pid}/fd/{fd}") for fd in (1, 2))


def of(stat: Stat, identity: Identity, identities: Identities) -> Console:
    found = Console(targets_of(stat.pid))
    wrapper = wrappers.above(stat)
    copies = {target: fd for fd, target in wrappers.notes(wrapper, wrappers.OUTPUT)}
    # mpirun passes its ranks' output on.
    relays = [above.pid for above in processes.ancestors(stat) if above.name in _MPIRUN]
    for fd, target in enumerate(found.targets, 1):
        ends: list[tuple[int, int, str]] = []
        for pid in (*relays, stat.pid):
            ends += _ends(pid, fd, kernel.link(f"/proc/{pid}/fd/{fd}"), identity, identities, MAX_PIPES)
        # exec keeps a copy of what passes through it.
        if (copy := copies.get(target)) is not None:
            ends = [(wrapper, copy, kernel.link(f"/proc/{wrapper}/fd/{copy}"))]
        files = [file for end in ends if (file := writers.written_file(*end))]
        terminal = next((end for _, _, end in ends if end.startswith("/dev/pts/")), "")
        if files:
            found = found._replace(
                files=tuple({file.key: file for file in (*found.files, *files[:MAX_FILES])}.values())
            )
        elif logs := _container_logs(stat, identity, target):
            found = found._replace(container_logs=logs)
        elif terminal and identity.tmux and identity.uid >= 0 and os.geteuid() in (0, identity.uid):
            found = found._replace(pane=Pane(*identity.tmux, terminal, identity.uid))
        else:
            where = next((name for start, name in _UNREADABLE if (terminal or target).startswith(start)), "")
            found = found._replace(unreadable=where or found.unreadable)
    return found


def _ends(
    pid: int, fd: int, target: str, identity: Identity, identities: Identities, pipes: int
) -> Iterator[tuple[int, int, str]]:
    if not target.startswith("pipe:"):
        yield pid, fd, target
    elif pipes:
        for reader in _readers(pid, target, identity, identities):
            # tee writes to all of its descriptors, and a filter to its stdout.
            for its_fd, its_target in processes.targets(reader.pid):
                if its_fd == 1 or (its_fd > 2 and reader.name == "tee"):
                    yield from _ends(reader.pid, its_fd, its_target, Identity(identity.uid), identities, pipes - 1)


def _readers(pid: int, pipe: str, identity: Identity, identities: Identities) -> list[Stat]:
    """Those of the same user that have the pipe as their input. Slurm passes a task's output on to its srun."""
    pids = sorted(set(processes.numbered("/proc")) - {pid})
    found = [other for other in pids if kernel.link(f"/proc/{other}/fd/0") == pipe]
    job = "" if found else identity.owner.slurm_job
    if job:
        found = [other for other in pids if kernel.read_or_empty(f"/proc/{other}/comm") == "srun\n"]
    return [
        stat
        for stat in filter(None, map(processes.read_stat, found[: 4 * MAX_FILES]))
        if (its := identities.of(stat)) and its.uid == identity.uid and job in ("", its.owner.slurm_job)
    ]


def _container_logs(stat: Stat, identity: Identity, target: str) -> tuple[Found, ...]:
    """Only what the container's first process prints to is logged, not the output of `docker exec`."""
    first = stat if identity.owner.container and "container" not in identity.owner.unverified else None
    while first and processes.inner_pid(first.pid) != 1:
        first = processes.read_stat(first.parent)
    if first is None or target not in targets_of(first.pid):
        return ()
    for pattern in CONTAINER_LOGS:
        if paths := glob.glob(pattern.format(id=identity.owner.container)):
            return (Found(paths[0], format=container.NAME),)
    return ()
