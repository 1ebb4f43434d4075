"""Follows the logs of one mount, under its log directories or found by their writers, and groups them into runs."""

import contextlib
import errno
import logging
import os
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from tfwatchd import bugs
from tfwatchd.core.dicts import drop_oldest
from tfwatchd.core.fairness import in_turns
from tfwatchd.core.frame import Error, Series
from tfwatchd.core.frame.missing import Missing
from tfwatchd.core.text import clean
from tfwatchd.formats import known, symlinks, trainer_state, wandb
from tfwatchd.formats.format import Options
from tfwatchd.formats.tail import Tail
from tfwatchd.formats.tfevents import log as events
from tfwatchd.formats.tfevents import names
from tfwatchd.formats.tfevents.names import Origin
from tfwatchd.sources.linux import kernel, owners, processes
from tfwatchd.sources.runs import checkpoints
from tfwatchd.sources.runs.files import UNCLAIMED, Found, LogFile, LogsReport, Saved
from tfwatchd.sources.runs.roots import Root
from tfwatchd.sources.runs.run_names import RunName, RunNames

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
# These hold their first step back for long, but nothing else writes them.
_ONLY_OF_TRAINING = (events, wandb, trainer_state)

Identity = tuple[int, int]  # of a file: its device and its inode


@dataclass
class _File:
    tail: Tail
    real_path: str
    run_name: RunName
    origin: Origin
    found: float
    walked: bool  # it lies under a log directory
    claim: Found = UNCLAIMED
    has_writer: bool = False
    polled: float = 0
    problem: str = ""
    gained: tuple[Series, ...] = ()

    @property
    def run(self) -> str:
        return self.run_name.text

    @property
    def owner(self) -> int | None:
        return self.run_name.owner

    @property
    def name(self) -> str:
        return self.real_path.rpartition("/")[2]

    @property
    def is_event_file(self) -> bool:
        return self.tail.format is events

    @property
    def last_wall_time(self) -> float:
        return self.tail.modified_wall_time if self.tail.last_wall_time is None else self.tail.last_wall_time

    @property
    def idle_seconds(self) -> float:
        return 0 if self.has_writer else time.time() - self.tail.modified_wall_time

    def describe(self) -> LogFile:
        tail = self.tail
        claim = self.claim
        shown = tail.gains.has_steps and (tail.gains.has_loss or not claim.needs_loss)
        # A table would show as a run of its own for as long as it takes to tell its writer.
        awaited = claim.writers is not None and time.time() - tail.modified_wall_time < QUIET_SECONDS
        return LogFile(
            *(tail.path, self.real_path, tail.identity[1], tail.size, self.run, self.origin, self.last_wall_time),
            format=tail.format.NAME,
            label=tail.label,
            writers=claim.writers,
            shows_training=shown or tail.format in _ONLY_OF_TRAINING,
            listed=self.walked and tail.gains.has_steps and not awaited,
            owner=self.owner,
            series=Missing(self.problem) if self.problem else self.gained,
            queues=tail.reader.queues,
            slowest_op=tail.reader.slowest_op,
            claim=claim,
        )

    def last_reading(self) -> LogFile | None:
        """Of a console. A job flushes it as it ends, and then only its name leads to it."""
        claim = self.claim
        if not claim.is_descriptor:
            return None
        before = self.describe()
        self.tail.gains.rewritten = True  # lower steps are those of the next job in the same file
        for path in (self.tail.path, claim.inner_path):
            with contextlib.suppress(OSError):
                status = os.stat(path)
                if (status.st_dev, status.st_ino) == self.tail.identity:
                    self.tail.path = path
                    series = tuple(self.tail.poll())
                    after = self.describe()._replace(path=before.path, writers=None, series=series)
                    return after._replace(is_late=after.shows_training != before.shows_training)
        return None


def _is_better_name(path: str, status: os.stat_result, followed: Tail) -> bool:
    """A second name of a file is a link, unless the first is gone, or is one that another user gave it."""
    with contextlib.suppress(OSError):
        if followed.is_borrowed and not symlinks.check(path, status):
            return True
    return not os.path.exists(followed.path)


def _may_name(owner: int | None, path: str) -> bool:
    """An alert says to resume from a checkpoint, and loading one runs its code."""
    try:
        status = os.stat(path)
        return status.st_uid == owner or (owners.of_file(status) is None and not symlinks.check(path, status))
    except OSError:
        return False


def _saved_beside(written: _File, files: list[_File]) -> Saved:
    may_name = partial(_may_name, written.owner)
    saved = checkpoints.beside(written.run_name.folder, may_name) or [
        logged
        for file in files
        if (logged := file.tail.checkpoint) and file.run == written.run
        # TensorFlow 1 logs the prefix of a checkpoint's files.
        if may_name(logged.path) or may_name(f"{logged.path}.index")
    ]
    return Saved(tuple(saved), kernel.space(written.run_name.folder))


class LogDirs:
    def __init__(
        self,
        roots: Iterable[str],
        hostname: str,
        retire_seconds: float,
        wake: Callable[[], None],
        everywhere: bool = True,
        pattern: re.Pattern[str] | None = None,
        run_names: RunNames | None = None,
    ) -> None:
        """Unless `everywhere`, a log outside the roots names no run."""
        self._counts: Counter[str] = Counter()
        self._roots = [Root(path, wake, self._counts) for path in roots]
        self._hostname = hostname
        self._retire_seconds = retire_seconds
        self._everywhere = everywhere
        self._files: dict[Identity, _File] = {}
        self._dropped: list[_File] = []  # in this poll
        self._dismissed: dict[str, tuple[int, float]] = {}  # size and time: followed again if either changes
        self._saved: dict[str, Saved] = {}  # by run
        self._written: dict[str, _File] = {}  # at the last look
        self._saved_due = 0.0
        self._open_names: frozenset[str] = frozenset()
        self._options = Options(self._counts, pattern)
        self._run_names = run_names or RunNames()

    def poll(self, open_names: frozenset[str], found: Sequence[Found] = ()) -> LogsReport:
        """Event files with one of `open_names` have a writer, and are followed however old. So are those `found`."""
        if open_names - self._open_names - {file.name for file in self._files.values()}:
            for root in self._roots:
                root.walk_soon()
        self._open_names = open_names | {os.path.basename(file.path) for file in found if file.format == events.NAME}
        self._dropped = []
        problems = self._find(found)
        errors = self._read()
        self._retire()
        read = [file for file in self._files.values() if file.polled]
        self._look_around(read)
        problems += [file.problem for file in read]
        return LogsReport(
            files=(*map(_File.describe, read), *filter(None, map(_File.last_reading, self._dropped))),
            counts=+self._counts,
            older_files=max(0, sum(root.file_count for root in self._roots) - sum(file.walked for file in read)),
            problem=next(filter(None, problems), ""),
            saved=self._saved,
            roots=tuple(path for root in self._roots for path in (root.path, root.real_path)),
            errors=tuple(errors),
            missing_roots=tuple(root.path for root in self._roots if root.is_missing),
        )

    def close(self) -> None:
        for root in self._roots:
            root.close()

    def _look_around(self, files: list[_File]) -> None:
        """For the disk and the checkpoints of each run with a writer, and once more when that has ended."""
        written = {file.run: file for file in files if file.has_writer and file.run}
        if written.keys() != self._written.keys() or time.monotonic() >= self._saved_due:
            self._saved = {run: _saved_beside(file, files) for run, file in (self._written | written).items()}
            self._written = written
            self._saved_due = time.monotonic() + SURROUNDINGS_SECONDS

    def _find(self, found: Sequence[Found]) -> list[str]:
        problems = []
        by_path = {file.tail.path: file for file in self._files.values()}
        for root in self._roots:
            try:
                for path, status in root.find(time.monotonic() + FIND_BUDGET_SECONDS / len(self._roots)):
                    if path not in by_path and (log_format := known.format_of(os.path.basename(path))):
                        self._add(Found(path, format=log_format.NAME), status, root.path)
            except OSError as error:
                problems.append(clean(f"cannot read {root.path}: {error.strerror}"))
        claims = {}
        for candidate in found:
            named, top = self._under_a_root(candidate)
            file = by_path.get(named.path)
            if file is None and candidate.writers != ():  # a table that nobody is seen to write is not opened
                with contextlib.suppress(OSError):
                    file = self._add(named, os.stat(candidate.path), top)
            if file and not file.is_event_file:
                claims[file.tail.path] = candidate
        for identity, file in list(self._files.items()):
            if file.run or file.tail.path in claims:
                file.claim = claims.get(file.tail.path, UNCLAIMED)
                file.has_writer = bool(file.claim.writers) or file.name in self._open_names
            else:
                self._drop(identity)
        return problems

    def _drop(self, identity: Identity) -> None:
        if file := self._files.pop(identity, None):
            self._dropped.append(file)

    def _add(self, found: Found, status: os.stat_result, top: str) -> _File | None:
        identity = (status.st_dev, status.st_ino)
        file = self._files.get(identity)
        if file and not _is_better_name(found.path, status, file.tail):
            return file
        if file := self._follow(found, status, top):
            self._drop(identity)
            self._files[identity] = file
        return file

    def _under_a_root(self, found: Found) -> tuple[Found, str]:
        """The kernel names a file with all links followed, but a run is named as its log directory was given."""
        for root in self._roots:
            if kernel.is_under(found.path, root.path):
                return found, root.path
            if kernel.is_under(found.path, root.real_path):
                return found._replace(path=root.path + found.path[len(root.real_path) :]), root.path
        return found, ""

    def _follow(self, found: Found, status: os.stat_result, top: str) -> _File | None:
        """`top` is the log directory that it lies under, if any."""
        path = found.path
        name = os.path.basename(found.path)
        log_format = known.BY_NAME[found.format]
        origin = names.origin(name, self._hostname)
        if not (found.writers or name in self._open_names):
            recent = time.time() - status.st_mtime < self._retire_seconds
            if not (recent or (origin.host == self._hostname and os.path.exists(f"/proc/{origin.pid}"))):
                return None
            if self._dismissed.get(path) == (status.st_size, status.st_ctime):
                return None
        self._dismissed.pop(path, None)
        run, prefix = log_format.run_of(path, top) if top or self._everywhere else ("", "")
        inner_run, _ = log_format.run_of(found.inner_path or path, top)
        # A console may begin with an earlier job's output.
        own_bytes = None
        if found.writers and not run:
            (written,) = processes.total(found.writers, "io", "wchar:")
            own_bytes = None if isinstance(written, Missing) else int(written)
        tail = Tail(path, prefix, self._options, log_format, found.label, own_bytes)
        tail.uid = status.st_uid
        tail.modified_wall_time = status.st_mtime
        real_path = path if found.is_descriptor else os.path.realpath(path)
        # Anybody can give a link another job's pid for its name.
        origin = names.origin(os.path.basename(real_path), self._hostname)
        run_name = self._run_names.of(run, inner_run, owners.of_file(status))
        return _File(tail, real_path, run_name, origin, time.monotonic(), bool(top and run))

    def _read(self) -> list[Error]:
        errors = []
        started = time.monotonic()
        # Whoever missed the last tick's budget goes first, but a backlog of old files never delays a live one.
        in_order = sorted(
            self._files.items(),
            key=lambda item: (not item[1].has_writer, item[1].polled, -item[1].tail.modified_wall_time),
        )
        for identity, file in in_turns(in_order, lambda item: item[1].owner):
            now = time.monotonic()
            tail = file.tail
            file.gained = ()
            is_quiet = file.idle_seconds > QUIET_SECONDS and not tail.behind
            if now - started >= READ_BUDGET_SECONDS or (is_quiet and now - file.polled < QUIET_POLL_SECONDS):
                continue
            try:
                file.gained = tuple(tail.poll(file.has_writer))
                file.polled = now
                file.problem = ""
                if tail.identity != identity:  # it was replaced, and its old inode may be given to another file
                    self._files[tail.identity] = self._files.pop(identity, file)
            except OSError as error:
                self._note_failure(identity, file, error)
            except Exception as error:
                bugs.note("the reader of a log", error)
                errors.append(Error("logs", type(error).__name__, file.run or tail.label, file.run))
                file.polled = now
        return errors

    def _note_failure(self, identity: Identity, file: _File, error: OSError) -> None:
        kernel.raise_if_ours(error)
        file.problem = clean(f"cannot read {file.tail.label}: {error.strerror}")
        if error.errno in _GONE or not file.run:  # a process that ends loses its descriptors first
            self._drop(identity)
        elif not file.polled or error.strerror == symlinks.REFUSED:
            if not self._counts["unreadable_files"]:
                log.warning("%s; further such files are only counted", file.problem)
            self._counts["unreadable_files"] += 1
            self._dismiss(identity)

    def _retire(self) -> None:
        excess = max(0, len(self._files) - MAX_FILES)
        self._counts["files"] += excess
        in_order = sorted(self._files.items(), key=lambda item: (item[1].has_writer, item[1].last_wall_time))
        for position, (identity, file) in enumerate(in_turns(in_order[::-1], lambda item: item[1].owner)[::-1]):
            old = file.idle_seconds > self._retire_seconds
            if position < excess or (old and time.monotonic() - file.found >= GRACE_SECONDS):
                self._dismiss(identity)

    def _dismiss(self, identity: Identity) -> None:
        path = self._files.pop(identity).tail.path
        drop_oldest(self._dismissed, MAX_DISMISSED - 1)
        with contextlib.suppress(OSError):
            status = os.stat(path)
            self._dismissed[path] = (status.st_size, status.st_ctime)
