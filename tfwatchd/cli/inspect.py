"""`tfwatchd inspect`: the morning-after report, from logs and stored incidents."""

import contextlib
import os
import stat
import sys
from argparse import Namespace
from collections import Counter
from typing import Any

from tfwatchd.cli import stored
from tfwatchd.cli.progress import Progress
from tfwatchd.core.errors import BadSettings, Failed
from tfwatchd.core.history import saves
from tfwatchd.core.text import clean
from tfwatchd.daemon import settings
from tfwatchd.formats.console import log as console
from tfwatchd.offline.runs import logs, report
from tfwatchd.offline.runs.incidents import Stored
from tfwatchd.offline.runs.logs import Log
from tfwatchd.offline.runs.sources import Sources
from tfwatchd.sources.runs import checkpoints
from tfwatchd.store import database
from tfwatchd.views import cells, pages, reports, strict_json, terminal

_LEFT_OUT = (
    ("unreadable_paths", "permission denied"),
    ("skipped_folders", "nested too deeply, or there are too many folders"),
)
_MAX_REASONS = 3


def _find(top: str, problems: list[str]) -> list[Log]:
    try:
        status = os.stat(top)
        if stat.S_ISREG(status.st_mode):
            return [_named(top, status)]
        if not stat.S_ISDIR(status.st_mode):
            raise BadSettings(f"cannot inspect {top}: it is neither a folder nor a plain file")
        os.scandir(top).close()
    except OSError as error:
        raise BadSettings(f"cannot inspect {top}: {error.strerror}") from None
    counts: Counter[str] = Counter()
    found = logs.under(top, counts)
    problems += [
        f"{terminal.count(count, 'path')} under {clean(top)}: {why}"
        for name, why in _LEFT_OUT
        if (count := counts[name])
    ]
    return found


def _named(path: str, status: os.stat_result) -> Log:
    found = logs.format_by_name(os.path.basename(path))
    if found in (None, console):
        with contextlib.suppress(OSError):  # reading it will say why
            found = logs.format_by_content(path)
    return Log(path, found, status)


def _stored(options: Namespace, problems: list[str]) -> Stored:
    """The logs are still worth a report if the default state cannot be read."""
    try:
        folder = stored.folder_of(settings.load(options.config, os.environ, vars(options), secrets=()))
        with stored.reading(folder):
            if (options.state_dir or os.access(folder, os.R_OK)) and stored.has_database(folder):
                return Stored(each.incident for each in database.history(folder, -1))
    except (BadSettings, Failed, OSError) as error:
        if options.state_dir or options.config:
            raise
        problems.append(clean(f"the stored incidents: {error}"))
    return Stored(())


def _document(top: str, found: list[Log], incidents: Stored, problems: list[str]) -> dict[str, Any]:
    document: dict[str, Any] = {"runs": [], "advice": []}
    is_file, progress = not os.path.isdir(top), Progress(sum(log.status.st_size for log in found))
    sources = Sources(progress.advance)
    try:
        for run, own in sorted(logs.by_run(found, os.path.dirname(top) if is_file else top).items()):
            if surveys := sources.survey(own, is_file):
                saved = saves.merge((), tuple(checkpoints.beside(run)))
                told = report.of(clean(run), surveys[0], saved, surveys[1:])
                told["incidents"] = incidents.of(told, (run, *(log.path for log in own)), surveys[0].modified_wall_time)
                document["runs"].append(told)
                document["advice"] += report.advice(clean(run), surveys[0])
    finally:
        progress.close()
    runs, document["problems"] = document["runs"], problems + sources.problems
    if not runs and sources.problems:
        raise Failed(f"cannot read {sources.problems[-1]}")
    if not runs and not is_file:
        reasons = "".join(f"; {each}" for each in (*problems, *sources.refusals[:_MAX_REASONS]))
        raise Failed(f"there are no event files under {top}, and no other log there shows a training step{reasons}")
    if not runs:
        raise Failed(next(iter(sources.refusals), f"{top} is not an event file, and shows no training step or loss"))
    if is_file and runs[0]["format"] == "events" and runs[0]["bytes"] and not runs[0]["events"]:
        raise Failed(f"{top} is not an event file, or holds no complete record")
    return dict(strict_json.strict(document))


def _write(path: str, page: str, found: list[Log]) -> None:
    try:
        if os.path.exists(path):
            status, name = os.stat(path), os.path.basename(os.path.realpath(path))
            if logs.format_by_name(name) or any(os.path.samestat(status, log.status) for log in found):
                raise BadSettings(f"--html would overwrite the log {path}")
        with open(path, "w", encoding="utf-8") as file:
            file.write(page)
    except OSError as error:
        raise Failed(f"cannot write {path}: {error.strerror}") from None


def main(options: Namespace) -> None:
    top, problems = os.path.abspath(options.path), list[str]()
    found = _find(top, problems)
    document = _document(top, found, _stored(options, problems), problems)
    if options.html:
        _write(options.html, pages.report(document), found)
    if options.json:
        print(strict_json.pretty(document))
    else:
        charts = (sys.stdout.encoding or "").lower() == "utf-8"
        wrote = [(f"Wrote {options.html}.", "")] if options.html else []
        print(terminal.styled([*reports.lines(document, charts), *wrote], cells.wants_colour(sys.stdout)).rstrip())
