"""`tfwatchd report`: where GPU time went. No daemon need run."""

import gc
import io
import json
import os
import sys
import time
from argparse import Namespace
from functools import partial
from operator import attrgetter
from typing import Any
from urllib.parse import urlencode

from tfwatchd.cli import client, hosts, output, stored
from tfwatchd.core.errors import BadSettings, Failed
from tfwatchd.daemon import settings, values
from tfwatchd.store import database
from tfwatchd.views import fleet, pages, strict_json, totals, totals_text
from tfwatchd.views.text import plain

HOST_SECONDS = 20
PAGE_SIZE = 500  # the most that the route gives
MAX_JOBS_A_HOST = 5000  # a daemon adds up all of them for each page, and limits the time that it gives a client


def main(options: Namespace) -> None:
    if options.json and options.csv:
        raise BadSettings("give --json or --csv, not both")
    with values.at("--since"):
        seconds = values.seconds(options.since)
    loaded = settings.of_command(options, secrets=())
    folder = stored.folder_of(loaded)
    now = time.time()
    gc.disable()  # it makes no cycles, and looking for them takes a third of the time
    answers = []
    if options.host:
        answers = hosts.ask_all(hosts.of_command(options), partial(_jobs_of, options.since), HOST_SECONDS)
        if all(map(attrgetter("problem"), answers)):  # sums of nothing would read as zero
            hosts.require_all(answers)
        document, jobs = fleet.report(answers, now - seconds, now, options.by, loaded.gpu_hour_price)
    else:
        with stored.reading(folder):
            bodies = database.accounts(folder, now - seconds) if stored.has_database(folder) else ()
            price = loaded.gpu_hour_price
            document, jobs = totals.of(bodies, now - seconds, now, options.by, price, database.MAX_ACCOUNTS)
    if options.html:
        _write(options.html, pages.totals(totals.with_jobs(document, jobs)), folder)
    if options.json:  # one job a line
        print(json.dumps(document, indent=2)[:-2] + ',\n  "jobs": [\n    ' + ",\n    ".join(jobs) + "\n  ]\n}")
    elif options.csv:
        totals_text.write_csv(document, map(json.loads, jobs), sys.stdout)
    else:
        listed = totals.with_jobs(document, jobs[: totals.LISTED])
        output.show([*totals_text.lines(listed), "", *output.wrote(options.html)])
    hosts.require_all(answers)


def _jobs_of(since: str, loaded: settings.Settings) -> dict[str, Any]:
    found: dict[str, Any] = {"jobs": []}
    while True:
        query = urlencode({"since": since, "limit": PAGE_SIZE, "page": 1 + len(found["jobs"]) // PAGE_SIZE})
        page: dict[str, Any] = strict_json.strict(client.fetch(loaded, f"/api/v1/report?{query}"))
        found = page | {"jobs": found["jobs"] + page["jobs"]}
        if max(page["total"]["jobs"], len(found["jobs"])) > MAX_JOBS_A_HOST:
            raise Failed(f"has more than {MAX_JOBS_A_HOST:,} jobs in this period; shorten --since")
        if len(page["jobs"]) < PAGE_SIZE:
            break
    document, jobs = fleet.report([fleet.Answer("", found)], 0, 0, "job", 0)
    whole = totals.with_jobs(document, jobs)
    pages.totals(whole)
    plain(totals_text.lines(whole))
    totals_text.write_csv(whole, whole["jobs"], io.StringIO())
    return found


def _write(path: str, page: str, folder: str) -> None:
    if output.is_one_of(path, [os.path.join(folder, database.NAME)]):
        raise BadSettings(f"--html would overwrite {path}")
    with output.writing(path) as file:
        file.write(page)
