"""`tfwatchd inspect`: the morning-after report, from logs and stored incidents."""

import os
import stat
import sys
from argparse import Namespace
from collections import Counter
from operator import attrgetter
from typing import Any

from tfwatchd.cli import output, stored
from tfwatchd.core.errors import BadSettings, Failed
from tfwatchd.core.history import saves
from tfwatchd.core.text import clean
from tfwatchd.daemon import settings
from tfwatchd.formats.endings import ending
from tfwatchd.formats.known import format_of
from tfwatchd.offline.runs import endings, logs, report
from tfwatchd.offline.runs.incidents import Stored
from tfwatchd.offline.runs.logs import Log
from tfwatchd.offline.runs.sources import Sources
from tfwatchd.sources.runs import checkpoints
from tfwatchd.store import database
from tfwatchd.views import pages, reports, strict_json
from tfwatchd.views.text import count

_LEFT_OUT = (
    ("unreadable_paths", "permission denied"),
    ("skipped_folders", "nested too deeply, or there are too many folders"),
)
_MAX_REASONS = 3


def _find(top: str, problems: list[str]) -> list[Log]:
    try:
        status = os.stat(top)
        if stat.S_ISREG(status.st_mode):
            return logs.named(top, status)
        if not stat.S_ISDIR(status.st_mode):
            raise BadSettings(f"cannot inspect {top}: it is neither a folder nor a plain file")
        os.scandir(top).close()
    except OSError as error:
        raise BadSettings(f"cannot inspect {top}: {error.strerror}") from None
    counts: Counter[str] = Counter()
    found = logs.under(top, counts)
    for name, why in _LEFT_OUT:
        if counts[name]:
            problems.append(f"{count(counts[name], 'path')} under {clean(top)}: {why}")
    return found


def _stored(options: Namespace, problems: list[str]) -> Stored:
    """The logs are still worth a report if the default state cannot be read."""
    try:
        folder = stored.folder_of(settings.load(options.config, os.environ, vars(options), secrets=()))
        with stored.reading(folder):
            if (options.state_dir or os.access(folder, os.R_OK)) and stored.has_database(folder):
                return Stored(record.incident for record in database.history(folder, -1))
    except (BadSettings, Failed, OSError) as error:
        if options.state_dir or options.config:
            raise
        problems.append(clean(f"the stored incidents: {error}"))
    return Stored(())


def _document(top: str, found: list[Log], incidents: Stored, problems: list[str]) -> dict[str, Any]:
    runs = []
    advice: list[dict[str, Any]] = []
    is_file = not os.path.isdir(top)
    folder = os.path.dirname(top) if is_file else top
    with output.progress(sum(log.status.st_size for log in found)) as advance:
        sources = Sources(advance)
        for path, own in sorted(logs.by_run(found, folder).items()):
            printed = endings.of_output(own)
            if not (surveys := sources.survey(own, is_file, has_failed=printed.has_failed)):
                continue
            saved = saves.merge((), tuple(checkpoints.beside(path)))
            run = report.of(clean(path), surveys[0], saved, surveys[1:])
            run["incidents"] = incidents.of(run, (path, *(log.path for log in own)), surveys[0].modified_wall_time)
            run["outputs"] = [clean(log.path) for log in logs.outputs(own)]
            run["other_endings"] = list(endings.of_other_jobs(own, printed))
            printed = ending.with_steps(printed, surveys[0].counter, run["last_step"], run["total_steps"])
            run["ending"] = endings.document(printed, incidents.death(run["incidents"]), run["exit_code"])
            runs.append(run)
            advice += report.advice(clean(path), surveys[0])
    if not runs:
        raise Failed(_why_no_run(top, is_file, sources, problems))
    if is_file and runs[0]["format"] == "events" and runs[0]["bytes"] and not runs[0]["events"]:
        raise Failed(f"{top} is not an event file, or holds no complete record")
    return dict(strict_json.strict({"runs": runs, "advice": advice, "problems": problems + sources.problems}))


def _why_no_run(top: str, is_file: bool, sources: Sources, problems: list[str]) -> str:
    if sources.problems:
        return f"cannot read {sources.problems[-1]}"
    if is_file:
        return next(iter(sources.refusals), f"{top} is not an event file, and shows no training step or loss")
    nothing = f"there are no event files under {top}, and no other log there shows a training step"
    return "; ".join([nothing, *problems, *sources.refusals[:_MAX_REASONS]])


def _write(path: str, page: str, found: list[Log]) -> None:
    is_log = os.path.exists(path) and format_of(os.path.basename(os.path.realpath(path)))
    if is_log or output.is_one_of(path, map(attrgetter("path"), found)):
        raise BadSettings(f"--html would overwrite the log {path}")
    with output.writing(path) as file:
        file.write(page)


def main(options: Namespace) -> None:
    top = os.path.abspath(options.path)
    problems: list[str] = []
    found = _find(top, problems)
    document = _document(top, found, _stored(options, problems), problems)
    if options.html:
        _write(options.html, pages.report(document), found)
    if options.json:
        print(strict_json.pretty(document))
    else:
        charts = (sys.stdout.encoding or "").lower() == "utf-8"
        output.show([*reports.lines(document, charts), *output.wrote(options.html)])
