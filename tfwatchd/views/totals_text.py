"""The document of `report` as sentences and a table, which the terminal and the pages share, and as CSV."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

from tfwatchd.core.accounts.account import Share
from tfwatchd.core.text import duration, number
from tfwatchd.views.accounts import SHARES, gpu_time, shares_in_words
from tfwatchd.views.text import Block, Styled, Table, clock, count, printable, share
from tfwatchd.views.totals import LISTED

Document = Mapping[str, Any]
BY = ("job", "user", "cause")
_CSV_FIGURES = ("gpu_seconds", "lost_gpu_seconds", "lost_cost")


def _cost(document: Document, seconds: float) -> float | None:
    price: float | None = document["gpu_hour_price"]
    return price and round(price * seconds / 3600, 2)


def _with_cost(document: Document, seconds: float) -> str:
    cost = _cost(document, seconds)
    return gpu_time(seconds) + ("" if cost is None else f" (cost {cost:,.2f})")


def sentences(document: Document) -> list[str]:
    total = document["total"]
    period = f"In the last {duration(document['time'] - document['since'])}"
    if not total["gpu_seconds"]:
        return [f"{period}, {count(total['jobs'], 'job')} ran{', and none held a GPU' if total['jobs'] else ''}."]
    held = total["gpu_seconds"]
    lost = total["lost_gpu_seconds"]
    found = [
        f"{period}, {count(total['jobs'], 'job')} held {_with_cost(document, held)}"
        f" and lost {_with_cost(document, lost)}, which is {lost / held:.0%}.",
        f"GPU time: {shares_in_words(document['gpu_seconds_by_share'])}.",
    ]
    if best := document["best_change"]:
        what = f"{SHARES.get(best['cause'], best['cause'])}, in {count(best['jobs'], 'job')}"
        found.append(f"The largest loss is {_with_cost(document, best['lost_gpu_seconds'])}: {what}. {best['advice']}")
    return found


def _table(document: Document, by: str) -> Table:
    headings = ["LOST GPU-H", "HELD GPU-H", "LOST"]
    if document["gpu_hour_price"]:
        headings.insert(1, "LOST COST")
    if by == "job":
        rows = [_job_row(document, job) for job in document["jobs"]]
        words = ["MAIN LOSS", "OUTCOME", "STARTED", "USER", "JOB"]
        return Table(headings + words, rows, left=range(len(headings), len(headings + words)))
    rows = [
        [*_figures(document, group["gpu_seconds"], group["lost_gpu_seconds"]), f"{group['jobs']:,}", group[by] or "-"]
        for group in document[f"{by}s"][: 5 * LISTED]
    ]
    return Table([*headings, "JOBS", by.upper()], rows)


def _figures(document: Document, held: float, lost: float) -> list[str]:
    cells = [number(round(lost / 3600, 2)), number(round(held / 3600, 2)), share(lost, held)]
    if document["gpu_hour_price"]:
        cells.insert(1, f"{_cost(document, lost):,.2f}")
    return cells


def _job_row(document: Document, job: Document) -> list[str]:
    losses = job["lost_gpu_seconds"]
    place = job["run"] or f"pid {job['pid']}"
    return [
        *_figures(document, job["gpu_seconds"], sum(losses.values())),
        max(losses, key=losses.get, default="-"),
        job["outcome"],
        clock(job["started"], "%b %d %H:%M"),
        job["user"],
        f"{job['name']} ({place})",
    ]


def for_a_page(document: Document) -> dict[str, Any]:
    tables = {}
    for by in BY:
        table = _table(document, by)
        tables[by] = [table.headings, *table.rows]
    return {**document, "sentences": sentences(document), "tables": tables, "zone": clock(document["time"], "%Z")}


def lines(document: Document) -> Iterator[Block]:
    first, *others = sentences(document)
    yield Styled(first, "bold")
    yield from others
    table = _table(document, document["by"])
    if table.rows:
        yield ""
        yield table
    if document["by"] == "job" and (more := document["total"]["jobs"] - len(document["jobs"])):
        yield Styled(f"And {more:,} more, which --csv and --json list.", "dim")


def _cell(text: str) -> str:
    """A spreadsheet would run what begins like a formula, also after a separator of another locale."""
    return re.sub(r"(^|[;,])(?= *[\"']*[-+=@])", r"\1'", printable(text))


def write_csv(document: Document, jobs: Iterable[Document], file: IO[str]) -> None:
    by = document["by"]
    rows = _csv_of_jobs(document, jobs) if by == "job" else _csv_of_groups(document, by)
    csv.writer(file, lineterminator="\n").writerows(rows)


def _csv_of_groups(document: Document, by: str) -> Iterator[list[Any]]:
    yield [by, "jobs", *_CSV_FIGURES]
    for group in document[f"{by}s"]:
        lost = group["lost_gpu_seconds"]
        yield [_cell(group[by]), group["jobs"], group["gpu_seconds"], lost, _cost(document, lost)]


def _csv_of_jobs(document: Document, jobs: Iterable[Document]) -> Iterator[list[Any]]:
    names = ("name", "run", "user", "slurm_job")
    times = ("started", "ended")
    shares = [kind.value for kind in Share]
    yield [*names, *times, "outcome", *_CSV_FIGURES, *(f"{name}_gpu_seconds" for name in shares)]
    for job in jobs:
        lost = round(sum(job["lost_gpu_seconds"].values()), 1)
        yield [
            *(_cell(job[name]) for name in names),
            *(job[name] and clock(job[name], "%Y-%m-%dT%H:%M:%S%z") for name in times),
            job["outcome"],
            job["gpu_seconds"],
            lost,
            _cost(document, lost),
            *(job["gpu_seconds_by_share"].get(name, 0) for name in shares),
        ]
