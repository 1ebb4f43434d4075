"""Looks through the folders that a process knows, for what it writes there. It can hang on a dead mount."""

import contextlib
import heapq
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from tfwatchd.sources.linux import kernel, mounts, owners
from tfwatchd.sources.linux.processes import Stat

MAX_ENTRIES = 2000
MAX_DEPTH = 8
_LIKELY = re.compile(
    r"log|run|out|exp|tb|board|result|work|version|summar|ch?e?c?kp|model|weight|save", flags=re.IGNORECASE
)
_NEVER = re.compile(r"^/(proc|sys|dev|usr|lib\w*|etc|snap)$|/(\.[^/]*|__pycache__|site-packages|node_modules)$")


def entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            return list(islice(found, MAX_ENTRIES))
    except OSError:
        return []


def root_of(stat: Stat) -> str:
    return f"/proc/{stat.pid}/root"


def known_to(stat: Stat, given: Iterable[str]) -> list[str]:
    """The `given` folders and its working directory, by its own names for them."""
    tops = (*given, kernel.link(f"/proc/{stat.pid}/cwd"))
    return list(map(os.path.normpath, filter(os.path.isabs, tops)))


def if_own(stat: Stat, path: str) -> os.stat_result | None:
    """None unless its user owns the file. A job can name any folder in its arguments."""
    with contextlib.suppress(OSError):
        status = os.lstat(root_of(stat) + path)
        return status if owners.agree(owners.of_file(status), stat.pid) else None
    return None


def is_shared(path: str, pid: int | str = "self") -> bool:
    """Whether other hosts may write there too. `path` is as that process sees it."""
    mount = mounts.holding(path, mounts.read(f"/proc/{pid}"))
    return mount is not None and mount.is_shared


def walk(
    stat: Stat, tops: Iterable[str], max_folders: int, is_closed: Callable[[str], bool] = lambda _: False
) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
    """Each folder with its entries: the likely ones first, and of those the last changed."""
    waiting = [(False, -math.inf, 0, order, top) for order, top in enumerate(tops)]
    visited: set[tuple[int, int]] = set()
    while waiting and len(visited) < max_folders:
        _, _, depth, _, folder = heapq.heappop(waiting)
        with contextlib.suppress(OSError):
            status = os.stat(root_of(stat) + folder)
            if (status.st_dev, status.st_ino) in visited:
                continue
            visited.add((status.st_dev, status.st_ino))
            listed = entries(root_of(stat) + folder)
            yield folder, listed
            for entry in listed:
                if depth >= MAX_DEPTH or len(waiting) > 4 * max_folders:
                    break
                path = f"{folder.rstrip('/')}/{entry.name}"
                if entry.is_file(follow_symlinks=False) or _NEVER.search(path) or is_closed(path):
                    continue
                is_likely = bool(_LIKELY.search(entry.name))
                with contextlib.suppress(OSError):
                    if entry.is_dir(follow_symlinks=is_likely):  # runs/ is often a link to a larger disk
                        changed = entry.stat().st_mtime
                        is_late = not is_likely and depth < 2 and changed < stat.started_wall_time
                        heapq.heappush(waiting, (is_late, -changed, depth + 1, 0, path))
