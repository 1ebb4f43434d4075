"""`tfwatchd inspect`: the morning-after report, from event files alone."""

import os
import sys
from argparse import Namespace
from collections import Counter, defaultdict
from typing import Any

from tfwatchd.cli.progress import Progress
from tfwatchd.core import saves
from tfwatchd.core.errors import BadSettings, Failed
from tfwatchd.core.text import clean
from tfwatchd.formats.tfevents import names
from tfwatchd.offline.runs import report
from tfwatchd.offline.runs.survey import Survey
from tfwatchd.sources.runs import checkpoints
from tfwatchd.sources.runs.walk import walk
from tfwatchd.views import cells, pages, reports, strict_json, terminal

_LEFT_OUT = (("unreadable_paths", "permission denied"), ("skipped_folders", "nested too deeply, or among too many"))


def _find(top: str, problems: list[str]) -> dict[str, int]:
    """Each file's size. One with two names is read once."""
    try:
        if not os.path.isdir(top):
            if not os.path.isfile(top) and os.stat(top):
                raise BadSettings(f"cannot inspect {top}: it is neither a folder nor a plain file")
            return {top: os.path.getsize(top)}
        os.scandir(top).close()
    except OSError as error:
        raise BadSettings(f"cannot inspect {top}: {error.strerror}") from None
    counts: Counter[str] = Counter()
    found: dict[tuple[int, int], tuple[str, int]] = {}
    for path, facts in filter(None, walk(top, counts)):
        found.setdefault((facts.st_dev, facts.st_ino), (path, facts.st_size))
    problems += [
        f"{terminal.count(count, 'path')} under {clean(top)}: {why}"
        for name, why in _LEFT_OUT
        if (count := counts[name])
    ]
    if not found:
        raise Failed(
            f"there are no event files under {top}; their names hold 'tfevents'" + "".join(f"; {p}" for p in problems)
        )
    return dict(found.values())


def _document(top: str) -> dict[str, Any]:
    document: dict[str, Any] = {"runs": [], "advice": [], "problems": []}
    sizes, by_run = _find(top, document["problems"]), defaultdict(list)
    for path in sorted(sizes, key=os.path.basename):
        run, prefix = names.run_of(path, top if os.path.isdir(top) else os.path.dirname(top))
        by_run[run].append((path, prefix))
    progress = Progress(sum(sizes.values()))
    try:
        for run, files in sorted(by_run.items()):
            survey = Survey()
            for path, prefix in files:
                try:
                    survey.read(path, prefix, progress.advance)
                except OSError as error:
                    document["problems"].append(clean(f"{path}: {error.strerror}"))
            if survey.files:
                document["runs"].append(report.of(clean(run), survey, saves.merge((), tuple(checkpoints.beside(run)))))
                document["advice"] += report.advice(clean(run), survey)
    finally:
        progress.close()
    if not document["runs"]:
        raise Failed(f"cannot read {document['problems'][-1]}")
    if top in sizes and sizes[top] and not document["runs"][0]["events"]:
        raise Failed(f"{top} is no event file, or holds no whole record")
    return dict(strict_json.strict(document))


def main(options: Namespace) -> None:
    document = _document(os.path.abspath(options.path))
    if options.html:
        try:
            if names.is_event_file(os.path.basename(options.html)) and os.path.exists(options.html):
                raise BadSettings(f"--html would overwrite the event file {options.html}")
            with open(options.html, "w", encoding="utf-8") as file:
                file.write(pages.report(document))
        except OSError as error:
            raise Failed(f"cannot write {options.html}: {error.strerror}") from None
    if options.json:
        print(strict_json.pretty(document))
    else:
        charts = (sys.stdout.encoding or "").lower() == "utf-8"
        wrote = [(f"Wrote {options.html}.", "")] if options.html else []
        print(terminal.styled([*reports.lines(document, charts), *wrote], cells.wants_colour(sys.stdout)).rstrip())
