"""The document of `report` as sentences and a table, which the terminal and the pages share, and as CSV."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping
from operator import itemgetter
from typing import IO, Any

from tfwatchd.core.accounts.account import Share
from tfwatchd.core.text import called, duration, number
from tfwatchd.views.accounts import SHARES, shares_in_words
from tfwatchd.views.text import Block, Styled, Table, clock, count, printable, share, show
from tfwatchd.views.totals import FIGURES, figures_of

Document = Mapping[str, Any]
BY = ("job", "user", "cause")
_CSV_FIGURES = ("gpu_seconds", "lost_gpu_seconds", "lost_cost")
_CAUSES = {
    **SHARES,
    "blocked_output": "output that nobody read",
    "busy_loop": "an endless loop",
    "cache_thrash": "too little file cache",
    "collective_hang": "a rank that did not join",
    "cpu_affinity": "too few CPUs allowed",
    "cpu_contention": "CPUs used by others",
    "cpu_quota": "the CPU quota",
    "deadlock": "a deadlock",
    "disk_full": "a full disk",
    "empty_queue": "an empty input queue",
    "exit_hang": "a hang at exit",
    "gpu_contention": "a shared GPU",
    "gpu_throttled": "a throttled GPU",
    "idle": "idle GPUs",
    "lock_wait": "waiting for a file lock",
    "network_wait": "waiting for the network",
    "shm_full": "full shared memory",
    "slow_preprocessing": "slow preprocessing",
    "slow_storage": "slow storage",
    "storage_hang": "storage that hung",
    "straggler": "a slow rank",
    "worker_died": "a worker that died",
}


def _cost(document: Document, seconds: float) -> float | None:
    price: float | None = document["gpu_hour_price"]
    return price and round(price * seconds / 3600, 2)


def _hours(seconds: float) -> str:
    return number(round(seconds / 3600, 3))


def _with_cost(document: Document, seconds: float) -> str:
    cost = _cost(document, seconds)
    return f"{_hours(seconds)} GPU-hours" + ("" if cost is None else f" (cost {cost:,.2f})")


def _in_words(cause: str) -> str:
    return _CAUSES.get(cause, cause)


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
        what = f"{_in_words(best['cause'])}, in {count(best['jobs'], 'job')}"
        found.append(f"The largest loss is {amount}: {what}. {best['advice']}")
    first, *rest = found or [f"{count(total['jobs'], 'job')} ran."]
    return [f"In the last {duration(document['time'] - document['since'])}, {first}", *rest]


def _table(document: Document, by: str) -> Table:
    headings = list(_figures(document, 0, 0, 0, 0))
    if by == "job":
        rows = [_job_row(document, job) for job in document["jobs"]]
        words = ["MAIN LOSS", "OUTCOME", "STARTED", "USER", "JOB"]
        return Table(headings + words, rows, left=range(len(headings), len(headings + words)))
    rows = []
    for group in document[f"{by}s"]:
        name = _in_words(group[by]) if by == "cause" else group[by]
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
    if document["with_no_gpu"]["jobs"]:
        cells |= {"LOST HOURS": _hours(lost), "HOURS": _hours(seconds)}
    return cells | {"LOST": share(lost_gpu, held) if held else share(lost, seconds)}


def _job_row(document: Document, job: Document) -> list[str]:
    losses = job["lost_seconds"]
    return [
        *_figures(document, *figures_of(job)).values(),
        _in_words(max(losses, key=losses.get, default="-")),
        job["outcome"],
        clock(job["started"], "%b %d %H:%M"),
        job["user"],
        called(job["name"], job["run"], job["pid"]),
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
    yield [*names, *times, "outcome", *_CSV_FIGURES, *of_shares, "seconds", "lost_seconds"]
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
        ]
