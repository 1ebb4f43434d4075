"""Reads as many of a run's logs as it takes, and chooses the one that tells its steps best."""

import heapq
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain

from tfwatchd.core.text import clean
from tfwatchd.formats import trainer_state
from tfwatchd.formats.format import LogFormat
from tfwatchd.formats.known import format_of
from tfwatchd.formats.tfevents import log as events
from tfwatchd.offline import lfs
from tfwatchd.offline.runs.logs import Log, format_by_content, rank
from tfwatchd.offline.runs.scan import Scan
from tfwatchd.offline.runs.survey import Survey


class Sources:
    def __init__(self, advance: Callable[[int], None]) -> None:
        self.problems: list[str] = []  # logs that could not be read
        self.refusals: list[str] = []  # files that are no logs
        self._advance = advance

    def survey(self, logs: Sequence[Log], is_named: bool, has_failed: bool) -> list[Survey]:
        """The best comes first. Unless the user has named it, a log that shows no step or failure is no run."""
        found: list[Survey] = []
        for survey in self._surveys([log for log in logs if self._is_here(log, is_named)], is_named):
            found.append(survey)
            if survey.is_timed and survey.has_advanced and (survey.loss or survey.format is events):
                break
        if not (has_failed or any(survey.loss for survey in found)):
            found = [survey for survey in found if _may_be_training(survey)]
        stepped = [survey for survey in found if survey.steps]
        kept = stepped or [survey for survey in found if survey.format is events or (is_named and survey.tags)]
        if kept:
            return list(dict.fromkeys([_best(kept), *found]))
        return found if has_failed else []

    def _is_here(self, log: Log, is_named: bool) -> bool:
        if not lfs.is_pointer(log.path):
            return True
        complaints = self.problems if is_named or format_of(os.path.basename(log.path)) else self.refusals
        complaints.append(clean(f"{log.path}: it {lfs.PROBLEM}"))
        return False

    def _surveys(self, logs: Sequence[Log], is_named: bool) -> Iterator[Survey]:
        by_format: dict[LogFormat | None, list[Log]] = defaultdict(list)
        for log in logs:
            by_format[log.format].append(log)
        survey = Survey()
        for log in by_format.pop(events, ()):
            with self._reading(log, is_guess=False):
                survey.scan(Scan(log.path, events, self._advance), log.prefix)
        if survey.files:
            yield survey
        # Each checkpoint repeats the history. A copy can give all of them one time, but the newest is the longest.
        by_format[trainer_state] = heapq.nlargest(
            1, by_format[trainer_state], key=lambda log: (log.status.st_mtime // 60, log.status.st_size)
        )
        for log in sorted(chain(*by_format.values()), key=lambda log: (rank(log), -log.status.st_mtime)):
            is_guess = not (log.format or is_named)
            with self._reading(log, is_guess):
                yield self._read(log, is_guess)

    @contextmanager
    def _reading(self, log: Log, is_guess: bool) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not is_guess:
                self.problems.append(clean(f"{log.path}: {error.strerror}"))

    def _read(self, log: Log, is_guess: bool) -> Survey:
        scan = Scan(log.path, log.format or format_by_content(log.path), self._advance, is_guess)
        survey = Survey()
        survey.scan(scan)
        if scan.problem:
            self.refusals.append(clean(f"{log.path} is {scan.problem}"))
        return survey


def _may_be_training(survey: Survey) -> bool:
    """A bar with no label and no loss counts only in a log that speaks of training."""
    return not survey.progress.is_guess or (survey.progress.speaks_of_training and survey.is_timed)


def _best(surveys: list[Survey]) -> Survey:
    """The first that has a loss is the training. If it has no times, another that got as far can give them."""
    first = min(surveys, key=lambda survey: (not survey.has_advanced, not survey.loss and survey.format is not events))
    _, last = first.step_range
    if first.is_timed or last is None:
        return first
    for other in surveys:
        reached = other.step_range[1] or 0
        # A bar can be well ahead of the last loss that was logged.
        if other.is_timed and reached >= 0.9 * last and (other.loss or reached <= 2 * last):
            return other
    return first
