"""`tfwatchd report`: where GPU time went. No daemon need run."""

import gc
import json
import os
import sys
import time
from argparse import Namespace

from tfwatchd.cli import output, stored
from tfwatchd.core.errors import BadSettings
from tfwatchd.daemon import settings, values
from tfwatchd.store import database
from tfwatchd.views import pages, totals, totals_text


def main(options: Namespace) -> None:
    if options.json and options.csv:
        raise BadSettings("give --json or --csv, not both")
    with values.at("--since"):
        seconds = values.seconds(options.since)
    loaded = settings.of_command(options, secrets=())
    folder = stored.folder_of(loaded)
    now = time.time()
    gc.disable()  # it makes no cycles, and looking for them takes a third of the time
    with stored.reading(folder):
        bodies = database.accounts(folder, now - seconds) if stored.has_database(folder) else ()
        document, jobs = totals.of(bodies, now - seconds, now, options.by, loaded.gpu_hour_price, database.MAX_ACCOUNTS)
    if options.html:
        _write(options.html, pages.totals(totals.with_jobs(document, jobs)), folder)
    if options.json:  # one job a line
        print(json.dumps(document, indent=2)[:-2] + ',\n  "jobs": [\n    ' + ",\n    ".join(jobs) + "\n  ]\n}")
    elif options.csv:
        totals_text.write_csv(document, map(json.loads, jobs), sys.stdout)
    else:
        wrote = ["", f"Wrote {options.html}."] if options.html else []
        output.show([*totals_text.lines(totals.with_jobs(document, jobs[: totals.LISTED])), *wrote])


def _write(path: str, page: str, folder: str) -> None:
    if os.path.realpath(path) == os.path.realpath(os.path.join(folder, database.NAME)):
        raise BadSettings(f"--html would overwrite {path}")
    with output.writing(path) as file:
        file.write(page)
