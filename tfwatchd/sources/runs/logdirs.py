"""Follows the recent event files under the log directories of one mount, and groups them into runs."""

import contextlib
import errno
import logging
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tfwatchd.core.frame import Checkpoint, RunReading, Series, Space
from tfwatchd.core.missing import UNREAD, Missing
from tfwatchd.core.text import clean
from tfwatchd.formats.format import Options
from tfwatchd.formats.tail import Tail
from tfwatchd.formats.tfevents import names
from tfwatchd.formats.tfevents.names import Origin
from tfwatchd.sources.linux import kernel
from tfwatchd.sources.linux.mounts import Found
from tfwatchd.sources.runs import checkpoints
from tfwatchd.sources.runs.roots import Root
from tfwatchd.sources.runs.writers import EventFile

log = logging.getLogger(__name__)

MAX_FILES = 2000
MAX_DISMISSED = 100_000
FIND_BUDGET_SECONDS = 0.2
READ_BUDGET_SECONDS = 0.4
# Time for its writer to be looked for, before an old file is let go.
GRACE_SECONDS = 20
QUIET_SECONDS = 300
QUIET_POLL_SECONDS = 15
SURROUNDINGS_SECONDS = 5
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ESTALE, errno.ELOOP)


class LogsReport(NamedTuple):
    runs: tuple[RunReading, ...] = ()
    files: tuple[EventFile, ...] = ()
    counts: Counter[str] = Counter()  # noqa: RUF012
    older_files: int = 0
    problem: str = ""


@dataclass
class _File:
    tail: Tail
    real_path: str
    identity: tuple[int, int]
    run: str
    run_folder: str
    origin: Origin
    modified_wall_time: float
    found: float
    polled: float | None = None
    problem: str = ""

    @property
    def name(self) -> str:
        return self.real_path.rpartition("/")[2]

    @property
    def last_wall_time(self) -> float:
        return self.modified_wall_time if self.tail.last_wall_time is None else self.tail.last_wall_time


class LogDirs:
    def __init__(self, roots: Iterable[str], hostname: str, retire_seconds: float, wake: Callable[[], None]) -> None:
        self._roots = [Root(path, wake) for path in roots]
        self._hostname, self._retire_seconds = hostname, retire_seconds
        self._files: dict[str, _File] = {}
        self._dismissed: dict[str, tuple[int, float]] = {}  # size and time: followed again if either changes
        self._surroundings: dict[str, tuple[float, Space | Missing, list[Checkpoint]]] = {}
        self._open_names: frozenset[str] = frozenset()
        self._counts: Counter[str] = Counter()

    def poll(self, open_names: frozenset[str], found: Sequence[Found] = ()) -> LogsReport:
        """Files with one of `open_names` have a writer, and are followed however old. So are those `found` by one."""
        if open_names - self._open_names - {file.name for file in self._files.values()}:
            for root in self._roots:
                root.walk_soon()
        self._open_names = open_names | {os.path.basename(each.path) for each in found}
        problems = self._find(found)
        gained = self._read()
        self._retire()

        by_run: dict[str, list[_File]] = defaultdict(list)
        for file in sorted(self._files.values(), key=lambda file: file.name):
            if file.polled is not None:
                by_run[file.run].append(file)
        self._surroundings = {run: each for run, each in self._surroundings.items() if run in by_run}
        read = [file for files in by_run.values() for file in files]
        return LogsReport(
            runs=tuple(
                self._with_surroundings(self._run_reading(run, each, gained), each) for run, each in by_run.items()
            ),
            files=tuple(
                EventFile(f.tail.path, f.real_path, f.tail.identity[1], f.tail.size, f.run, f.origin, f.last_wall_time)
                for f in read
            ),
            counts=self._counts + Counter(folders=sum(root.dropped_folders for root in self._roots)),
            older_files=max(0, sum(root.file_count for root in self._roots) - len(self._files)),
            problem=next(iter(problems + [file.problem for file in read if file.problem]), ""),
        )

    def covers(self, path: str) -> bool:
        return any(kernel.is_under(path, root.path) for root in self._roots)

    def close(self) -> None:
        for root in self._roots:
            root.close()

    def _with_surroundings(self, reading: RunReading, files: list[_File]) -> RunReading:
        """The disk and the checkpoints of a run that has a writer."""
        if not any(file.name in self._open_names for file in files):
            return reading
        folder, now = files[-1].run_folder, time.monotonic()
        due, disk, saved = self._surroundings.get(reading.path, (0, UNREAD, []))
        if now >= due:
            due, disk, saved = now + SURROUNDINGS_SECONDS, kernel.space(folder), checkpoints.beside(folder)
            self._surroundings[reading.path] = due, disk, saved
        logged = [] if saved else [file.tail.checkpoint for file in files if file.tail.checkpoint]
        return replace(reading, disk=disk, checkpoints=tuple(saved or logged))

    def _find(self, found: Sequence[Found]) -> list[str]:
        problems = []
        paths = {file.identity: path for path, file in self._files.items()}

        def add(each: Found, status: os.stat_result, root: str) -> None:
            identity = (status.st_dev, status.st_ino)
            # The same file under a second name is a link, unless the first name is gone.
            if each.path in self._files or (identity in paths and os.path.exists(paths[identity])):
                return
            if file := self._follow(each, status, root):
                self._files[each.path], paths[identity] = file, each.path

        for root in self._roots:
            try:
                for path, status in root.find(time.monotonic() + FIND_BUDGET_SECONDS / len(self._roots)):
                    add(Found(path), status, root.path)
            except OSError as error:
                problems.append(clean(f"cannot read {root.path}: {error.strerror}"))
        for each in found:
            if each.path not in self._files:
                with contextlib.suppress(OSError):
                    root_path = next((root.path for root in self._roots if kernel.is_under(each.path, root.path)), "")
                    add(each, os.stat(each.path), root_path)
        return problems

    def _follow(self, found: Found, status: os.stat_result, root: str) -> _File | None:
        path, name = found.path, os.path.basename(found.path)
        origin = names.origin(name, self._hostname)
        if name not in self._open_names:
            recent = time.time() - status.st_mtime < self._retire_seconds
            if not (recent or (origin.host == self._hostname and os.path.exists(f"/proc/{origin.pid}"))):
                return None
            if self._dismissed.get(path) == (status.st_size, status.st_ctime):
                return None
        self._dismissed.pop(path, None)
        run, prefix = names.run_of(path, root)
        tail, identity = Tail(path, prefix, Options(self._counts)), (status.st_dev, status.st_ino)
        shown = clean(names.run_of(found.inner_path, root)[0] if found.inner_path else run)
        return _File(tail, os.path.realpath(path), identity, shown, run, origin, status.st_mtime, time.monotonic())

    def _read(self) -> dict[str, list[Series]]:
        gained, started = {}, time.monotonic()
        # Whoever missed the last tick's budget goes first, but a backlog of old files never delays a live one.
        for file in sorted(
            self._files.values(),
            key=lambda file: (file.name not in self._open_names, file.polled or 0, -file.modified_wall_time),
        ):
            now = time.monotonic()
            if now - started >= READ_BUDGET_SECONDS:
                break
            quiet = file.name not in self._open_names and time.time() - file.modified_wall_time > QUIET_SECONDS
            if quiet and file.polled and not file.tail.behind and now - file.polled < QUIET_POLL_SECONDS:
                continue
            try:
                gained[file.tail.path] = file.tail.poll(has_writer=file.name in self._open_names)
                file.polled, file.modified_wall_time, file.problem = now, file.tail.modified_wall_time, ""
            except OSError as error:
                file.problem = clean(f"cannot read {file.tail.path}: {error.strerror}")
                if error.errno in _GONE:
                    del self._files[file.tail.path]
                elif file.polled is None:
                    if not self._counts["unreadable_files"]:
                        log.warning("%s; further such files are only counted", file.problem)
                    self._counts["unreadable_files"] += 1
                    self._dismiss(file)
        return gained

    def _retire(self) -> None:
        excess = max(0, len(self._files) - MAX_FILES)
        self._counts["files"] += excess
        in_order = sorted(self._files.values(), key=lambda file: (file.name in self._open_names, file.last_wall_time))
        for position, file in enumerate(in_order):
            old = file.name not in self._open_names and time.time() - file.modified_wall_time >= self._retire_seconds
            if position < excess or (old and time.monotonic() - file.found >= GRACE_SECONDS):
                self._dismiss(file)

    def _dismiss(self, file: _File) -> None:
        path = file.tail.path
        del self._files[path]
        if len(self._dismissed) >= MAX_DISMISSED:
            del self._dismissed[next(iter(self._dismissed))]
        try:
            status = os.stat(path)
        except OSError:
            return
        self._dismissed[path] = (status.st_size, status.st_ctime)

    def _run_reading(self, run: str, files: list[_File], gained: dict[str, list[Series]]) -> RunReading:
        series = tuple(each for file in files for each in gained.get(file.tail.path, ()))
        newest, newest_first = files[-1], files[::-1]
        return RunReading(
            run,
            files=tuple(file.tail.label for file in files),
            series=Missing(newest.problem) if newest.problem and not series else series,
            remote=newest.origin.wall_time is not None and newest.origin.host != self._hostname,
            framework=names.framework(min(newest_first, key=lambda file: names.is_probe(file.name)).name),
            queues=next(filter(None, (file.tail.reader.queues for file in newest_first)), ()),
            slowest_op=next(filter(None, (file.tail.reader.slowest_op for file in newest_first)), None),
        )
