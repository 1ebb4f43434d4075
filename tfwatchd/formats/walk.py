"""Walks a log directory for logs, a little at a time."""

import os
import stat
from collections import Counter, deque
from collections.abc import Callable, Iterator

from tfwatchd.formats.known import names_a_run

MAX_DEPTH = 24
MAX_PATHS = 500_000
_ENTRIES_BETWEEN_PAUSES = 500


def walk(
    top: str, counts: Counter[str], is_wanted: Callable[[str], bool] = names_a_run
) -> Iterator[tuple[str, os.stat_result] | None]:
    """Yields None wherever the caller may pause. Symbolic links come last, so a run is named by its real path."""
    folders = deque([(top, 0)])
    links = deque[tuple[str, int]]()
    seen: set[tuple[int, int]] = set()
    listed: Counter[int] = Counter()  # by the owner of their folder
    while folders or links:
        yield None
        path, depth = (folders or links).popleft()
        try:
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode) and is_wanted(os.path.basename(path)):
                yield path, status
            if not stat.S_ISDIR(status.st_mode) or (status.st_dev, status.st_ino) in seen:
                continue
            seen.add((status.st_dev, status.st_ino))
            counts["folders"] += 1
            if depth > MAX_DEPTH or listed[status.st_uid] > MAX_PATHS:
                counts["skipped_folders"] += 1
                continue
            with os.scandir(path) as entries:
                for position, entry in enumerate(entries, 1):
                    if listed[status.st_uid] > MAX_PATHS:
                        counts["skipped_folders"] += 1
                        break
                    if entry.is_symlink() or is_wanted(entry.name) or entry.is_dir(follow_symlinks=False):
                        (links if entry.is_symlink() else folders).append((entry.path, depth + 1))
                        listed[status.st_uid] += 1
                    if position % _ENTRIES_BETWEEN_PAUSES == 0:
                        yield None
        except PermissionError:
            counts["unreadable_paths"] += 1
        except OSError:
            continue  # deleted meanwhile, or a link to nowhere
