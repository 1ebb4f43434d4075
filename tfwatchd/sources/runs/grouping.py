"""Groups the flat list of logs into runs. A job has one progress, so its other logs join the run that is its home."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfwatchd.core.dicts import only
from tfwatchd.core.frame import JobReading, Role, RunReading, Series
from tfwatchd.core.frame.missing import Missing, known
from tfwatchd.formats.known import FORMATS
from tfwatchd.formats.tfevents import names
from tfwatchd.sources.runs.files import LogFile, LogsReport, Saved

# A job that has closed its event files trains on if its console shows steps in this many more ticks.
REOPENING_TICKS = 3
EVALUATION_FOLDER = re.compile(r"/(eval(uation|uator)?([-_]\w+)?|validation)/[^/]*$")
_PREFERENCE = {log_format.NAME: position for position, log_format in enumerate(FORMATS)}


class Grouping:
    def __init__(self) -> None:
        self._is_home: dict[str, bool] = {}  # of a job's runs with no event file; it outlasts the job
        self._stepped: Counter[str] = Counter()  # by job key
        self._jobs: Sequence[JobReading] = ()

    def join(
        self,
        logs: Sequence[LogsReport],
        readings: tuple[JobReading, ...] | Missing,
        links: Mapping[str, str],
        saved: Mapping[str, Saved],
    ) -> tuple[tuple[RunReading, ...], tuple[JobReading, ...] | Missing]:
        """`links` gives a job's key by a log's path, and `saved` goes by job key."""
        by_run: dict[str, list[LogFile]] = defaultdict(list)
        by_job: dict[str, list[LogFile]] = defaultdict(list)
        beside: dict[str, Saved] = {}
        for report in logs:
            beside |= report.saved
            for file in report.files:
                by_run[file.run].append(file)
                by_job[links.get(file.path, "")].append(file)
        by_run.pop("", None)
        runs = {path: _reading(path, files, beside.get(path, Saved())) for path, files in by_run.items()}
        self._is_home = only(self._is_home, runs)
        self._stepped = Counter(only(self._stepped, by_job))
        # While the processes cannot be read, their logs still are.
        if not isinstance(readings, Missing):
            self._jobs = readings
        jobs = tuple(self._gather(job, by_job[job.key], runs, saved.get(job.key, Saved())) for job in self._jobs)
        shown = tuple(
            run
            for key, run in runs.items()
            if run.has_events or run.job_key or self._is_home.get(key, any(file.listed for file in by_run[key]))
        )
        return shown, readings if isinstance(readings, Missing) else jobs

    def _gather(self, job: JobReading, files: list[LogFile], runs: dict[str, RunReading], saved: Saved) -> JobReading:
        """Adds the job's other logs and its checkpoints to its home among `runs`."""
        home = _home(job, files)
        others = [file for file in files if not (file.run and runs[file.run].has_events)]
        self._is_home |= {file.run: file.run == home for file in others}
        guests = [file for file in others if file.run != home]
        joined = {file.run for file in guests}
        open_runs = set(job.open_runs) - joined
        if home:
            run = runs.get(home, RunReading("", job_key=job.key, has_events=False))
            run = _with_guests(run, guests, saved)
            runs[home] = run
            if open_runs or not run.path:
                del self._stepped[job.key]
            else:
                self._stepped[job.key] += any(map(_has_steps_due, known(run.series) or ()))
            if self._stepped[job.key] >= REOPENING_TICKS:
                open_runs = {home}
        closed_runs = set(job.closed_runs) - joined - open_runs
        return replace(
            job, open_runs=tuple(sorted(open_runs)), closed_runs=tuple(sorted(closed_runs)), has_steps=home == job.key
        )


def _home(job: JobReading, files: list[LogFile]) -> str:
    """The key of the run that shows the job's progress, if any. In a sweep it is the newest trial's."""

    def standing(file: LogFile) -> tuple[bool, bool, int, float, str]:
        is_closed = file.run not in job.open_runs
        return (
            not file.run,
            is_closed,
            _PREFERENCE.get(file.format, len(FORMATS)),
            -(file.origin.wall_time or 0),
            file.path,
        )

    if events := [file for file in files if file.is_event_file]:
        # An evaluator often logs into its trainer's run, and its own progress must not pass for the trainer's.
        files = [file for file in events if not EVALUATION_FOLDER.search(file.path)]
    if not files:
        return ""
    return min(files, key=standing).run or job.key


def _has_steps_due(series: Series) -> bool:
    return series.meaning.role is Role.STEP and bool(series.points[-1].value)


def _gained(parts: Sequence[tuple[Series, ...] | Missing], newest: int) -> tuple[Series, ...] | Missing:
    """With no news, it matters only whether the parts from `newest` on could be read."""
    series = tuple(tag_series for part in parts for tag_series in known(part) or ())
    return series or next((part for part in parts[newest:] if isinstance(part, Missing)), ())


def _reading(path: str, files: list[LogFile], saved: Saved) -> RunReading:
    files = sorted(files, key=lambda file: (file.is_event_file, file.name))
    newest_first = files[::-1]
    newest = files[-1]
    return RunReading(
        path,
        files=tuple(file.label for file in files),
        series=_gained([file.series for file in files], newest=-1),
        remote=newest.origin.wall_time is not None and newest.origin.host != os.uname().nodename,
        framework=names.framework(min(newest_first, key=lambda file: names.is_probe(file.name)).name),
        queues=next(filter(None, (file.queues for file in newest_first)), ()),
        slowest_op=next(filter(None, (file.slowest_op for file in newest_first)), None),
        disk=saved.disk,
        checkpoints=saved.checkpoints,
        has_events=newest.is_event_file,
    )


def _with_guests(run: RunReading, guests: list[LogFile], saved: Saved) -> RunReading:
    checkpoints = {checkpoint.path: checkpoint for checkpoint in (*run.checkpoints, *saved.checkpoints)}
    return replace(
        run,
        files=(*run.files, *(file.label for file in guests)),
        series=_gained([run.series, *(file.series for file in guests)], newest=0),
        checkpoints=tuple(sorted(checkpoints.values())),
        disk=known(saved.disk) or run.disk,
    )
