"""The document of `report` as sentences and a table, which the terminal and the pages share, and as CSV."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping
from operator import itemgetter
from typing import IO, Any

from tfwatchd.core.accounts.account import Share
from tfwatchd.core.text import called, duration, number
from tfwatchd.views import fleet_text
from tfwatchd.views.accounts import cause_in_words, how_and_why, shares_in_words
from tfwatchd.views.terminal import host_cells
from tfwatchd.views.text import Block, Styled, Table, clock, count, printable, share, show
from tfwatchd.views.totals import FIGURES, figures_of

Document = Mapping[str, Any]
BY = ("job", "user", "cause")
_CSV_FIGURES = ("gpu_seconds", "lost_gpu_seconds", "lost_cost")


def _cost(document: Document, seconds: float) -> float | None:
    price: float | None = document["gpu_hour_price"]
    return price and round(price * seconds / 3600, 2)


def _hours(seconds: float) -> str:
    return number(round(seconds / 3600, 3))


def _with_cost(document: Document, seconds: float) -> str:
    cost = _cost(document, seconds)
    return f"{_hours(seconds)} GPU-hours" + ("" if cost is None else f" (cost {cost:,.2f})")


def sentences(document: Document) -> list[str]:
    total = document["total"]
    others = document["with_no_gpu"]
    found = []
    if held := total["gpu_seconds"]:
        lost = total["lost_gpu_seconds"]
        found += [
            f"{count(total['jobs'] - others['jobs'], 'job')} held {_with_cost(document, held)}"
            f" and lost {_with_cost(document, lost)}, which is {share(lost, held)}.",
            f"GPU time: {shares_in_words(document['gpu_seconds_by_share'])}.",
        ]
    if seconds := others["seconds"]:
        lost = others["lost_seconds"]
        found.append(
            f"{count(others['jobs'], 'job')} with no GPU ran for {_hours(seconds)} hours"
            f" and lost {_hours(lost)} hours, which is {share(lost, seconds)}."
        )
    if best := document["best_change"]:
        lost = best["lost_gpu_seconds"]
        amount = _with_cost(document, lost) if lost else f"{_hours(best['lost_seconds'])} hours"
        what = f"{cause_in_words(best['cause'])}, in {count(best['jobs'], 'job')}"
        found.append(f"The largest loss is {amount}: {what}. {best['advice']}")
    missing = fleet_text.missing(document.get("hosts", ()))
    first, *rest = found or [f"{count(total['jobs'], 'job')} ran."]
    period = duration(document["time"] - document["since"]).replace(".0 ", " ")
    return [f"In the last {period}, {first}", *missing, *rest]


def _table(document: Document, by: str) -> Table:
    headings = list(_figures(document, 0, 0, 0, 0))
    if by == "job":
        rows = [_job_row(document, job) for job in document["jobs"]]
        words = ["MAIN LOSS", "OUTCOME", "STARTED", "USER", *host_cells(document, "HOST"), "JOB"]
        return Table(headings + words, rows, left=range(len(headings), len(headings + words)))
    rows = []
    for group in document[f"{by}s"]:
        name = cause_in_words(group[by]) if by == "cause" else group[by]
        rows.append([*_figures(document, *itemgetter(*FIGURES)(group)).values(), f"{group['jobs']:,}", show(name)])
    return Table([*headings, "JOBS", by.upper()], rows)


def _figures(document: Document, lost_gpu: float, lost: float, held: float, seconds: float) -> dict[str, str]:
    """By their headings, which are the same for each row of a document."""
    cells = {}
    if document["total"]["gpu_seconds"]:
        cells["LOST GPU-H"] = _hours(lost_gpu)
        if document["gpu_hour_price"]:
            cells["LOST COST"] = f"{_cost(document, lost_gpu):,.2f}"
        cells["HELD GPU-H"] = _hours(held)
    lost_share = share(lost_gpu, held)
    if not held:  # a zero would read as if it had lost nothing
        cells = dict.fromkeys(cells, "-")
        lost_share = share(lost, seconds)
    if document["with_no_gpu"]["jobs"]:
        cells |= {"LOST HOURS": _hours(lost), "HOURS": _hours(seconds)}
    return cells | {"LOST": lost_share}


def _job_row(document: Document, job: Document) -> list[str]:
    losses = job["lost_seconds"]
    return [
        *_figures(document, *figures_of(job)).values(),
        cause_in_words(max(losses, key=losses.get, default="-")),
        "".join(how_and_why(job["outcome"], job.get("reason"))),
        clock(job["started"], "%b %d %H:%M"),
        job["user"],
        *host_cells(document, fleet_text.place(job.get("hosts", [""]))),
        called(job["name"], job["run"], job["pid"]),
    ]


def for_a_page(document: Document) -> dict[str, Any]:
    tables = {}
    for by in BY:
        table = _table(document, by)
        tables[by] = [table.headings, *table.rows]
    zone = clock(document["time"], "%Z")
    note = (
        f"As of {clock(document['time'], '%b %d %H:%M')} {zone}, and all times are in that zone."
        " Only a job's time within the period counts. GPU-H means GPU-hours, and HOURS are on the clock."
    )
    return {**document, "sentences": sentences(document), "tables": tables, "note": note, "zone": zone}


def lines(document: Document) -> Iterator[Block]:
    first, *others = sentences(document)
    yield Styled(first, "bold")
    yield from others
    table = _table(document, document["by"])
    if table.rows:
        yield ""
        yield table
    if document["by"] == "job" and (more := document["total"]["jobs"] - len(document["jobs"])):
        yield Styled(f"And {more:,} more, which --html, --csv and --json list.", "dim")


def _cell(text: str) -> str:
    """A spreadsheet would run what begins like a formula, also after a separator of another locale."""
    return re.sub(r"(^|[;,])(?= *[\"']*[-+=@])", r"\1'", printable(text))


def write_csv(document: Document, jobs: Iterable[Document], file: IO[str]) -> None:
    by = document["by"]
    rows = _csv_of_jobs(document, jobs) if by == "job" else _csv_of_groups(document, by)
    csv.writer(file, lineterminator="\n").writerows(rows)


def _csv_of_groups(document: Document, by: str) -> Iterator[list[Any]]:
    yield [by, "jobs", *_CSV_FIGURES, "seconds", "lost_seconds"]
    for group in document[f"{by}s"]:
        lost_gpu, lost, held, seconds = itemgetter(*FIGURES)(group)
        yield [_cell(group[by]), group["jobs"], held, lost_gpu, _cost(document, lost_gpu), seconds, lost]


def _csv_of_jobs(document: Document, jobs: Iterable[Document]) -> Iterator[list[Any]]:
    names = ("name", "run", "user", "slurm_job")
    times = ("started", "ended")
    of_shares = [f"{name}_gpu_seconds" for name in Share]
    yield [
        *names,
        *times,
        "outcome",
        *_CSV_FIGURES,
        *of_shares,
        "seconds",
        "lost_seconds",
        *host_cells(document, "hosts"),
    ]
    for job in jobs:
        lost_gpu, lost, held, seconds = figures_of(job)
        yield [
            *(_cell(job[name]) for name in names),
            *(job[name] and clock(job[name], "%Y-%m-%dT%H:%M:%S%z") for name in times),
            job["outcome"],
            held,
            round(lost_gpu, 1),
            _cost(document, lost_gpu),
            *(job["gpu_seconds_by_share"].get(name, 0) for name in Share),
            round(seconds, 1),
            round(lost, 1),
            *host_cells(document, " ".join(job.get("hosts", ()))),
        ]
