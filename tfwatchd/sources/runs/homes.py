"""One job, one progress: all that a job logs in other formats joins the run that is its home."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfwatchd.core.frame import JobReading, Role, RunReading, Series
from tfwatchd.core.frame.missing import Missing, known
from tfwatchd.formats import known as formats
from tfwatchd.sources.runs.files import LogFile, LogsReport
from tfwatchd.sources.runs.saves import Saved

# A job that has closed its event files trains on if its console shows steps in this many more ticks.
REOPENING_TICKS = 3
EVALUATION_FOLDER = re.compile(r"/(eval(uation|uator)?([-_]\w+)?|validation)/[^/]*$")


class Homes:
    def __init__(self) -> None:
        self._shown: dict[str, bool] = {}  # of runs with no event file: whether it was a home, or joined another
        self._stepped: Counter[str] = Counter()  # by job key
        self._jobs: Sequence[JobReading] = ()

    def join(
        self,
        logs: Sequence[LogsReport],
        readings: tuple[JobReading, ...] | Missing,
        links: Mapping[str, str],
        saved: Mapping[str, Saved],
    ) -> tuple[tuple[RunReading, ...], tuple[JobReading, ...] | Missing]:
        runs = {run.path: run for report in logs for run in report.runs}
        unnamed = {path: gained for report in logs for path, gained in report.unnamed.items()}
        files = [file for report in logs for file in report.files]
        linked: dict[str, list[LogFile]] = defaultdict(list)
        for file in files:
            if file.path in links:
                linked[links[file.path]].append(file)
        self._shown = {path: shown for path, shown in self._shown.items() if path in runs}
        self._stepped = Counter({key: ticks for key, ticks in self._stepped.items() if key in linked})
        # While the processes cannot be read, their logs still are.
        self._jobs = self._jobs if isinstance(readings, Missing) else readings
        jobs = tuple(
            self._house(job, linked[job.key], runs, unnamed, saved.get(job.key, Saved())) for job in self._jobs
        )
        listed = {file.run for file in files if file.listed}
        shown = (
            run for key, run in runs.items() if run.has_events or run.job_key or self._shown.get(key, key in listed)
        )
        return tuple(shown), readings if isinstance(readings, Missing) else jobs

    def _house(
        self,
        job: JobReading,
        files: list[LogFile],
        runs: dict[str, RunReading],
        unnamed: Mapping[str, tuple[Series, ...] | Missing],
        saved: Saved,
    ) -> JobReading:
        """Adds the job's other logs to its home among `runs`."""
        others = [file for file in files if not file.is_event_file]
        if not (others or (files and saved.checkpoints)):
            return job
        events = [file for file in files if file.is_event_file]
        # An evaluator often logs into its trainer's run, and its own progress must not pass for the trainer's.
        named = [file for file in events if not EVALUATION_FOLDER.search(file.path)] if events else others
        first = min(named, key=lambda file: _standing(file, job), default=None)
        home = runs.get(first.run) if first and first.run else RunReading("", job_key=job.key, has_events=False)
        guests = {file.run for file in others if file.run in runs and not runs[file.run].has_events}
        self._shown |= {path: first is not None and path == first.run for path in guests}
        open_runs, closed_runs = (
            tuple(path for path in paths if self._shown.get(path, True)) for paths in (job.open_runs, job.closed_runs)
        )
        if first is None or home is None:
            return replace(job, open_runs=open_runs, closed_runs=closed_runs)

        parts = [runs[path] for path in sorted(guests - {home.path})]
        loose = [file for file in others if not file.run]
        gained = [home.series, *(part.series for part in parts), *(unnamed.get(file.path, ()) for file in loose)]
        series = tuple(tag_series for part in gained for tag_series in known(part) or ())
        unread = next((part for part in gained if isinstance(part, Missing)), None)
        checkpoints = {checkpoint.path: checkpoint for checkpoint in (*home.checkpoints, *saved.checkpoints)}
        runs[home.key] = replace(
            home,
            files=(*home.files, *(label for part in parts for label in part.files), *(file.label for file in loose)),
            series=unread if unread and not series else series,
            checkpoints=tuple(sorted(checkpoints.values())),
            disk=saved.disk or home.disk,
        )
        if home.path and not open_runs:
            self._stepped[job.key] += any(
                tag_series.meaning.role is Role.STEP and tag_series.points[-1].value for tag_series in series
            )
            if self._stepped[job.key] >= REOPENING_TICKS:
                open_runs = (home.path,)
                closed_runs = tuple(path for path in closed_runs if path != home.path)
        else:
            del self._stepped[job.key]
        return replace(job, open_runs=open_runs, closed_runs=closed_runs, has_steps=not home.path)


def _standing(file: LogFile, job: JobReading) -> tuple[bool, bool, int, float, str]:
    """In a sweep the newest trial is the home."""
    order = formats.OF_RUNS.index(file.format) if file.run else 0
    return not file.run, file.run not in job.open_runs, order, -(file.origin.wall_time or 0), file.path
