"""What `tfwatchd exec` tells of its job, to its own watcher and to a daemon.

It holds files in memory whose names say it all, and only its own user and the service may list those.
"""

import os
import re
from collections.abc import Iterator
from itertools import islice

from tfwatchd.sources.linux import kernel, owners, processes
from tfwatchd.sources.linux.processes import Stat

NAME = "tfwatchd-exec"
WATCHER_NAME = "tfwatchd-watch"
OUTPUT = "output"
RECEIVER = "receiver"
STOPPED = "stopped"
MAX_DEPTH = 32
_NOTE = re.compile(r"/memfd:tfwatchd (\w+) (.*) \(deleted\)")


def announce(topic: str, text: str) -> int:
    """It holds until the descriptor is closed."""
    return os.memfd_create(f"tfwatchd {topic} {text}")


def take_the_name(name: str) -> None:
    with open("/proc/self/comm", "w") as file:
        file.write(name)


def is_ours(stat: Stat) -> bool:
    """These share the job's folder and its output, but are no job. The watcher has children of its own."""
    return stat.name in (NAME, WATCHER_NAME) or kernel.read_or_empty(f"/proc/{stat.parent}/comm") == f"{WATCHER_NAME}\n"


def above(stat: Stat) -> int:
    """The pid of the `exec` that it runs under, or 0, which no process has."""
    for found in islice(processes.ancestors(stat), MAX_DEPTH):
        if found.name == NAME and owners.of_process(found.pid) == owners.of_process(stat.pid):
            return found.pid
    return 0


def key_of(pid: int) -> str:
    stat = processes.read_stat(pid)
    return stat.key if stat else ""


def pid_of(key: str) -> int:
    """0 once that process is gone."""
    pid = int(key.partition("-")[0] or 0)
    return pid if key_of(pid) == key else 0


def notes(pid: int, topic: str) -> Iterator[tuple[int, str]]:
    """With their descriptors."""
    if kernel.read_or_empty(f"/proc/{pid}/comm") != f"{NAME}\n":
        return
    for fd, target in processes.targets(pid):
        if (match := _NOTE.fullmatch(target)) and match[1] == topic:
            yield fd, match[2]
