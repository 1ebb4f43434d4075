"""The source that reads a job's tmux pane, by asking its server what the pane shows."""

import os
import pwd
import re
import shutil
import subprocess
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

from tfwatchd.core.fairness import in_turns
from tfwatchd.core.frame import Series, SourceHealth
from tfwatchd.core.frame.missing import Missing
from tfwatchd.core.text import clean
from tfwatchd.formats.console import screen
from tfwatchd.formats.gains import Gains
from tfwatchd.formats.tfevents.names import Origin
from tfwatchd.sources.linux import processes
from tfwatchd.sources.linux.processes import Stat
from tfwatchd.sources.runs.files import LogFile, LogsReport, Pane
from tfwatchd.sources.runs.finding.authors import regular_writers, written_bytes
from tfwatchd.sources.runs.finding.finder import Suspect
from tfwatchd.sources.worker import Remembering

MAX_PANES = 32
ANSWER_SECONDS = 0.5
RETRY_SECONDS = 60
MAX_ANSWER_BYTES = 256 << 10


class _Watched:
    def __init__(self, pane: Pane, pattern: re.Pattern[str] | None, counts: Counter[str]) -> None:
        self._label = clean(f"tmux pane {pane.name} on {pane.terminal}")
        self._gains = Gains(self._label, screen.NAME, "", counts)
        self._growths: Counter[str] = Counter()  # in which each process wrote
        self._pane = pane
        self._screen = screen.Screen(pattern)
        self._written: Counter[str] = Counter()
        self._due = 0.0

    def poll(self, suspects: Sequence[Suspect]) -> LogFile:
        stats = [suspect.stat for suspect in suspects]
        series = self._read(stats)
        writers = tuple(regular_writers(stats, self._growths) if len(stats) > 1 else stats)
        has_framework = any(suspect.has_framework for suspect in suspects)
        trains = self._gains.has_steps and (self._gains.has_loss or has_framework)
        path = self._label
        origin = Origin(None, "", None)
        return LogFile(path, path, 0, 0, "", origin, 0, screen.NAME, path, writers, trains, series=series)

    def _read(self, stats: Sequence[Stat]) -> tuple[Series, ...] | Missing:
        before = self._written
        self._written = written_bytes(stats)
        wrote = list(dict(self._written.items() - before.items()))
        if time.monotonic() < self._due:
            return Missing("tmux does not answer")
        if not wrote:  # then the pane shows nothing new of theirs, and no process need be started
            return ()
        if (shown := capture(self._pane)) is None:
            self._due = time.monotonic() + RETRY_SECONDS
            return Missing("tmux does not answer")
        for batch in self._screen.show(shown):
            self._gains.add(batch)
        series = tuple(self._gains.take(time.time()))
        self._growths.update(wrote if series else ())
        return series


def _as_user(uid: int) -> dict[str, Any]:
    """Options for a subprocess. Raises KeyError for an unknown user."""
    if uid == os.geteuid():
        return {}
    return {"user": uid, "group": pwd.getpwuid(uid).pw_gid, "extra_groups": []}


def capture(pane: Pane) -> bytes | None:
    """The job chose the socket, so we ask only as its user. It may also have inherited another pane's variables."""
    ask = ["display", "-p", "-t", pane.name, "#{pane_tty}", ";", "capture-pane", "-pJt", pane.name]
    # The client hands its stdout to the server, so a pipe would stay open for as long as a stopped server does.
    with open(os.memfd_create("pane"), "rb") as answer:
        try:
            subprocess.run(
                [shutil.which("tmux") or "tmux", "-u", "-S", pane.socket, *ask],
                stdin=subprocess.DEVNULL,
                stdout=answer,
                stderr=subprocess.DEVNULL,
                env={},
                timeout=ANSWER_SECONDS,
                check=True,
                start_new_session=True,
                **_as_user(pane.uid),
            )
        except (OSError, KeyError, subprocess.SubprocessError):
            return None
        terminal, _, shown = os.pread(answer.fileno(), MAX_ANSWER_BYTES, 0).partition(b"\n")
    return shown if terminal == os.fsencode(pane.terminal) else None


class Panes:
    def __init__(self, pattern: re.Pattern[str] | None) -> None:
        self._pattern = pattern
        self._worker = Remembering("panes", LogsReport(), LogsReport.late)
        self._watched: dict[tuple[Pane, str], _Watched] = {}  # each new job in a pane starts afresh
        self._counts: Counter[str] = Counter()

    def ask(self, suspects: Sequence[Suspect]) -> None:
        self._worker.ask(partial(self._poll, suspects))

    def take(self, deadline: float) -> LogsReport:
        return self._worker.take(deadline)

    def health(self) -> SourceHealth:
        return self._worker.health()

    def close(self) -> None:
        self._worker.close()

    def _poll(self, suspects: Sequence[Suspect]) -> LogsReport:
        by_pane: dict[Pane, list[Suspect]] = defaultdict(list)
        for suspect in suspects:
            if suspect.console and suspect.console.pane and processes.is_alive(suspect.stat):
                by_pane[suspect.console.pane].append(suspect)
        known = self._watched
        self._watched = {}
        files = []
        for pane in in_turns(by_pane, lambda pane: pane.uid)[:MAX_PANES]:
            own = by_pane[pane]
            key = pane, own[0].stat.key
            watched = known.get(key) or _Watched(pane, self._pattern, self._counts)
            self._watched[key] = watched
            files.append(watched.poll(own))
        return LogsReport(files=tuple(files), counts=Counter(self._counts))
