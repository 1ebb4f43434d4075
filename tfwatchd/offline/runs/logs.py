"""Finds the logs under a path, and tells which of them belong to one run."""

import contextlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tfwatchd.formats import tables, trainer_state, wandb
from tfwatchd.formats.console import container
from tfwatchd.formats.console import log as console
from tfwatchd.formats.format import LogFormat
from tfwatchd.formats.known import format_of
from tfwatchd.formats.opening import open_plain
from tfwatchd.formats.tfevents import log as events
from tfwatchd.formats.tfevents.records import starts_a_record
from tfwatchd.formats.walk import walk

# The most trusted first.
FORMATS: tuple[LogFormat, ...] = (events, wandb, tables, trainer_state, console, container)
HEAD_BYTES = 64 << 10
# More tables or texts than this in one folder are a data set.
MAX_GUESSES = 500
# A job's logs get their last lines about together.
SAME_END_SECONDS = 120
_INSTALLED = re.compile(r"/(\.|site-packages/|node_modules/|logs/debug(-\w+)?\.log$)")  # the last are W&B's own
_CONTAINER = re.compile(rb'\{"log":"|\d{4}-\d\d-\d\dT\S+ std(out|err) [FP]')
_OUTPUT = re.compile(r"\.(out|err|log)$")
_STDOUT = re.compile(r"(?<=\.)out$|(?<=/std)out(?=\.log$)")
# A run in such a folder may have other logs in the folder above.
_INNER = re.compile(r"/((runs|\.?wandb)/[^/]+|tensorboard|tb|tb_logs|summaries|events|vis_data)$")
_RANK = re.compile(r"(?<=/attempt_\d)/\d+$")  # torchrun's


class Log(NamedTuple):
    path: str
    format: LogFormat | None  # None if only its content can tell
    status: os.stat_result
    prefix: str = ""


def may_be(name: str) -> bool:
    return tables.may_be(name) or console.may_be(name)


def _head(path: str) -> bytes:
    with open(open_plain(path), "rb") as file:
        return file.read(HEAD_BYTES)


def format_by_content(path: str) -> LogFormat:
    """Raises OSError."""
    if starts_a_record(head := _head(path)):
        return events
    if head.startswith(wandb.MAGIC):
        return wandb
    if _CONTAINER.match(head):
        return container
    if head.startswith(b'{\n  "') and b'\n  "log_history"' in head:
        return trainer_state
    return tables if tables.may_be(os.path.basename(path)) or tables.looks_like(head + b"\n") else console


def under(top: str, counts: Counter[str]) -> list[Log]:
    """Where there are event files, only saved output is tried on a guess: a data set beside them must cost little."""
    walked = _walk(top, counts, lambda name: bool(format_of(name) or _OUTPUT.search(name)))
    found = [_checked(log) for log in walked if log.format]
    has_events = any(log.format is events for log in found)
    guesses = defaultdict(list)
    for log in walked if has_events else _walk(top, Counter(), may_be):
        if not (format_of(os.path.basename(log.path)) or _INSTALLED.search(log.path, len(top))):
            guesses[os.path.dirname(log.path), bool(_OUTPUT.search(log.path))].append(log)
    for (_, is_output), logs in guesses.items():
        if is_output or len(logs) <= MAX_GUESSES:
            found += logs
    return found


def named(path: str, status: os.stat_result) -> list[Log]:
    """One file, and with a job's output its errors, which Slurm and torchrun keep beside it."""
    log_format = format_of(os.path.basename(path))
    if log_format in (None, console):
        with contextlib.suppress(OSError):  # reading it will say why
            log_format = format_by_content(path)
    found = [Log(path, log_format, status)]
    if (errors := _STDOUT.sub("err", path)) != path:
        with contextlib.suppress(OSError):
            found.append(Log(errors, None, os.stat(errors)))
    return found


def _checked(log: Log) -> Log:
    """A data set can be called results.csv too, and must not make its folder a run."""
    with contextlib.suppress(OSError):  # reading it will say why
        if log.format is tables and not tables.looks_like(_head(log.path) + b"\n"):
            return log._replace(format=None)
    return log


def _walk(top: str, counts: Counter[str], is_wanted: Callable[[str], bool]) -> list[Log]:
    """A file with two names is read once."""
    found: dict[tuple[int, int], Log] = {}
    for path, status in filter(None, walk(top, counts, is_wanted)):
        found.setdefault((status.st_dev, status.st_ino), Log(path, format_of(os.path.basename(path)), status))
    return list(found.values())


def by_run(logs: Iterable[Log], root: str) -> dict[str, list[Log]]:
    runs: dict[str, list[Log]] = defaultdict(list)
    loose: dict[str, list[Log]] = defaultdict(list)
    for log in sorted(logs, key=lambda log: (os.path.basename(log.path), log.path)):
        run, prefix = log.format.run_of(log.path, root) if log.format else ("", "")
        if log.format is trainer_state:
            run = re.sub(r"/checkpoint-\d+$", "", os.path.dirname(log.path))
        if run:
            runs[run].append(log._replace(prefix=prefix))
        else:
            loose[_job_of(log.path)].append(log)
    _join_inner(runs)
    return _join_loose(runs, loose)


def _job_of(path: str) -> str:
    """The same for a job's output and its errors."""
    folder, name = os.path.split(path)
    if name in ("stdout.log", "stderr.log"):
        return os.path.join(_RANK.sub("", folder), "stdout")
    return _OUTPUT.sub("", path)


def _join_inner(runs: dict[str, list[Log]]) -> None:
    """Hugging Face, for one, writes OUTPUT/trainer_state.json and OUTPUT/runs/NAME/events."""
    inner = defaultdict(list)
    for run in sorted(runs):
        if (outer := _INNER.sub("", run)) != run and outer in runs:
            inner[outer].append(run)
    for outer, found in inner.items():
        family = (outer, *found)
        formats = [{log.format for log in runs.get(run, ())} for run in family]
        if sum(map(len, formats)) == len(set().union(*formats)):
            name = min(family, key=lambda run: min(map(rank, runs.get(run, ())), default=len(FORMATS)))
            runs[name] = [log for run in family for log in runs.pop(run, ())]
        elif trainer_state in formats[0] and events not in formats[0]:  # it was resumed, and names sort by time
            runs[found[-1]] += runs.pop(outer)


def _join_loose(runs: dict[str, list[Log]], loose: dict[str, list[Log]]) -> dict[str, list[Log]]:
    """A log that names no run belongs to the run around it, or to one below it. Else it is a run of its own."""
    below = defaultdict(list)
    ends = {}
    for run, logs in runs.items():
        ends[run] = _last_change(logs)
        folder = run
        while folder != (folder := os.path.dirname(folder)):
            below[folder].append(run)
    jobs = Counter(os.path.dirname(job) for job, logs in loose.items() if _is_output(logs))
    homes = {}
    for job, logs in loose.items():
        folder, name = os.path.split(job)
        inside = below[folder] if _is_output(logs) else []
        if namesakes := [run for run in inside if os.path.basename(run) == name]:
            inside = namesakes
        elif len(inside) > 1 or jobs[folder] > 1:
            end = _last_change(logs)
            inside = [run for run in inside if abs(ends[run] - end) < SAME_END_SECONDS]
        homes[job] = inside[0] if len(inside) == 1 else ""
    claims = Counter(homes.values())
    found = dict(runs)
    for job, logs in loose.items():
        folder = os.path.dirname(job)
        candidates = [folder, re.sub(r"/(files|logs)$", "", folder)]
        # Of several jobs that ended together, no time tells which was that run's.
        if claims[homes[job]] == 1 or os.path.basename(homes[job]) == os.path.basename(job):
            candidates.append(homes[job])
        own = folder if job.endswith("/stdout") else logs[-1].path
        home = next((run for run in candidates if run in runs), own)
        found.setdefault(home, []).extend(logs)
    return found


def outputs(logs: list[Log]) -> list[Log]:
    return [log for log in logs if log.format in (console, container) or (not log.format and console.may_be(log.path))]


def outputs_by_job(logs: list[Log]) -> list[list[Log]]:
    """The newest job comes first."""
    jobs = defaultdict(list)
    for log in sorted(outputs(logs), key=lambda log: (log.status.st_mtime, log.path), reverse=True):
        jobs[_job_of(log.path)].append(log)
    return list(jobs.values())


def _last_change(logs: list[Log]) -> float:
    return max(log.status.st_mtime for log in logs)


def _is_output(logs: list[Log]) -> bool:
    return bool(_OUTPUT.search(logs[0].path))


def rank(log: Log) -> int:
    return (*FORMATS, None).index(log.format)
