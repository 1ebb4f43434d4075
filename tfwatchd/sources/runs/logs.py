"""The source that reads the logs. Each mount has a thread, so that one that hangs costs only its own runs."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial

from tfwatchd.core.frame import SourceHealth
from tfwatchd.core.frame.missing import UNREAD, known
from tfwatchd.core.text import clean
from tfwatchd.sources.linux import kernel, mounts
from tfwatchd.sources.linux.mounts import Mount
from tfwatchd.sources.runs.files import Found, LogsReport
from tfwatchd.sources.runs.logdirs import LogDirs
from tfwatchd.sources.runs.run_names import RunNames
from tfwatchd.sources.scope import Scope
from tfwatchd.sources.worker import Remembering

MAX_MOUNTS = 32


class _Mount:
    def __init__(self, point: str, logs: LogDirs, roots: Sequence[str] = ()) -> None:
        self.logs = logs
        self.worker = Remembering(f"logs ({clean(point)})", LogsReport(roots=tuple(roots)), LogsReport.late)


class Logs:
    def __init__(self, scope: Scope, wake: Callable[[], None]) -> None:
        self._new = partial(
            LogDirs,
            hostname=os.uname().nodename,
            retire_seconds=scope.retire_seconds,
            wake=wake,
            everywhere=scope.discover,
            pattern=scope.progress_pattern,
            run_names=RunNames(),
        )
        self._mounts = {
            point: _Mount(point, self._new(roots), roots) for point, roots in _by_mount(scope.logdirs).items()
        }
        self._points: dict[str, str] = {}  # of the files that were found by their writers

    def ask(self, found: Sequence[Found], open_names: frozenset[str]) -> None:
        table = cache(mounts.read)  # read only for a new log
        before = self._points
        self._points = {}
        by_point: dict[str, list[Found]] = defaultdict(list)
        for log in found:
            self._points[log.path] = before.get(log.path) or self._point(log, table())
            by_point[self._points[log.path]].append(log)
        for point, mount in self._mounts.items():
            mount.worker.ask(partial(mount.logs.poll, open_names, by_point[point]))

    def take(self, deadline: float) -> list[LogsReport]:
        return [mount.worker.take(deadline) for mount in self._mounts.values()]

    def health(self) -> SourceHealth:
        all_mounts = self._mounts.values()
        problems = [mount.worker.problem or mount.worker.result.problem for mount in all_mounts]
        slowest = max(filter(None, (known(mount.worker.poll_seconds) for mount in all_mounts)), default=UNREAD)
        return SourceHealth("logs", "; ".join(filter(None, problems)), slowest)

    def close(self) -> None:
        for mount in self._mounts.values():
            mount.worker.close(mount.logs.close)

    def _point(self, found: Found, table: Sequence[Mount]) -> str:
        path = found.inner_path if found.is_descriptor else found.path
        # A log directory has its mounts below it, too.
        covering = (
            point
            for point, mount in self._mounts.items()
            if any(map(partial(kernel.is_under, path), mount.worker.result.roots))
        )
        point = next(covering, _mount_point(path, table))
        if point not in self._mounts:
            point = point if len(self._mounts) < MAX_MOUNTS else "others"
            self._mounts[point] = self._mounts.get(point) or _Mount(point, self._new([]))
        return point


def _mount_point(path: str, table: Sequence[Mount]) -> str:
    mount = mounts.holding(path, table)
    return mount.point if mount else "/"


def _by_mount(logdirs: Iterable[str]) -> dict[str, list[str]]:
    table = mounts.read()
    groups: dict[str, list[str]] = defaultdict(list)
    roots = sorted(set(logdirs))
    for root in roots:
        if not any(other != root and kernel.is_under(root, other) for other in roots):
            groups[_mount_point(root, table)].append(root)
    return groups
