"""Reads as many of a run's logs as it takes, and chooses the one that tells its steps best."""

import os
from collections.abc import Callable, Iterator, Sequence

from tfwatchd.core.text import clean
from tfwatchd.formats import trainer_state
from tfwatchd.formats.console import container
from tfwatchd.formats.console import log as console
from tfwatchd.formats.tfevents import log as events
from tfwatchd.offline import lfs
from tfwatchd.offline.runs import counters
from tfwatchd.offline.runs.logs import Log, format_by_content, format_by_name, rank
from tfwatchd.offline.runs.scan import Scan
from tfwatchd.offline.runs.survey import Survey


class Sources:
    def __init__(self, advance: Callable[[int], None]) -> None:
        self.problems: list[str] = []  # logs that could not be read
        self.refusals: list[str] = []  # files that are no logs
        self._advance = advance

    def survey(self, logs: Sequence[Log], is_named: bool) -> list[Survey]:
        """The best comes first. Unless the user has named it, a log that shows no step is no run."""
        found: list[Survey] = []
        for survey in self._surveys([log for log in logs if self._is_here(log, is_named)], is_named):
            found.append(survey)
            if survey.is_timed and survey.has_advanced and (survey.loss or survey.format is events):
                break
        stepped = [each for each in found if each.steps]
        kept = stepped or [each for each in found if each.format is events or (is_named and each.tags)]
        return list(dict.fromkeys([_best(kept), *found])) if kept else []

    def _is_here(self, log: Log, is_named: bool) -> bool:
        if is_pointer := log.status.st_size < lfs.MAX_BYTES and lfs.is_pointer(log.path):
            is_log = is_named or format_by_name(os.path.basename(log.path))
            (self.problems if is_log else self.refusals).append(clean(f"{log.path}: it {lfs.PROBLEM}"))
        return not is_pointer

    def _surveys(self, logs: Sequence[Log], is_named: bool) -> Iterator[Survey]:
        survey = Survey()
        for log in (log for log in logs if log.format is events):
            try:
                survey.read(log.path, log.prefix, self._advance)
            except OSError as error:
                self.problems.append(clean(f"{log.path}: {error.strerror}"))
        yield from [survey] if survey.files else []
        # Each checkpoint repeats the history. A copy can give all of them one time, but the newest is the longest.
        states = [log for log in logs if log.format is trainer_state]
        newest = max(states, key=lambda log: (log.status.st_mtime // 60, log.status.st_size), default=None)
        for log in sorted(logs, key=lambda log: (rank(log), -log.status.st_mtime)):
            if log.format is not events and (log is newest or log.format is not trainer_state):
                try:
                    yield from self._read(log, is_guess=not (log.format or is_named))
                except OSError as error:
                    self.problems += [clean(f"{log.path}: {error.strerror}")] if log.format or is_named else []

    def _read(self, log: Log, is_guess: bool) -> list[Survey]:
        scan = Scan(log.path, log.format or format_by_content(log.path), self._advance)
        if scan.format in (console, container):
            return counters.surveys(scan, is_guess)
        (survey := Survey()).scan(scan)
        if scan.problem:
            self.refusals.append(clean(f"{log.path} is {scan.problem}"))
        return [survey]


def _best(surveys: list[Survey]) -> Survey:
    """The first that has a loss is the training. If it has no times, another that got as far can give them."""
    first = min(surveys, key=lambda each: (not each.has_advanced, not each.loss and each.format is not events))
    if first.is_timed or (last := first.last_step) is None:
        return first
    for other in surveys:
        reached = other.last_step or 0
        # A bar can be well ahead of the last loss that was logged.
        if other.is_timed and reached >= 0.9 * last and (other.loss or reached <= 2 * last):
            return other
    return first
