"""The document of `report` as sentences and a table, which the terminal and the pages share, and as CSV."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

from tfwatchd.core.accounts.account import Share
from tfwatchd.core.text import clean, duration, number
from tfwatchd.views.accounts import SHARES, gpu_time, shares_in_words
from tfwatchd.views.reports import clock
from tfwatchd.views.terminal import count, table
from tfwatchd.views.totals import LISTED

Document = Mapping[str, Any]
BY = ("job", "user", "cause")


def _cost(document: Document, seconds: float) -> float | None:
    price: float | None = document["gpu_hour_price"]
    return price and round(price * seconds / 3600, 2)


def _with_cost(document: Document, seconds: float) -> str:
    cost = _cost(document, seconds)
    return gpu_time(seconds) + ("" if cost is None else f" (cost {cost:,.2f})")


def sentences(document: Document) -> list[str]:
    total, period = document["total"], f"In the last {duration(document['time'] - document['since'])}"
    if not total["gpu_seconds"]:
        return [f"{period}, {count(total['jobs'], 'job')} ran{', and none held a GPU' if total['jobs'] else ''}."]
    held, lost = total["gpu_seconds"], total["lost_gpu_seconds"]
    found = [
        f"{period}, {count(total['jobs'], 'job')} held {_with_cost(document, held)}"
        f" and lost {_with_cost(document, lost)}, which is {lost / held:.0%}.",
        f"GPU time: {shares_in_words(document['gpu_seconds_by_share'])}.",
    ]
    if best := document["best_change"]:
        what = f"{SHARES.get(best['cause'], best['cause'])}, in {count(best['jobs'], 'job')}"
        found.append(f"The largest loss is {_with_cost(document, best['lost_gpu_seconds'])}: {what}. {best['advice']}")
    return found


def rows(document: Document, by: str) -> list[list[str]]:
    """With their headings. The first three columns are numbers, or four with a price."""

    def figures(held: float, lost: float) -> list[str]:
        cost = [f"{_cost(document, lost):,.2f}"] if document["gpu_hour_price"] else []
        return [
            number(round(lost / 3600, 2)),
            *cost,
            number(round(held / 3600, 2)),
            f"{lost / held:.0%}" if held else "-",
        ]

    heads = ["LOST GPU-H", *(["LOST COST"] if document["gpu_hour_price"] else []), "HELD GPU-H", "LOST"]
    if by != "job":
        return [
            [*heads, "JOBS", by.upper()],
            *(
                [*figures(each["gpu_seconds"], each["lost_gpu_seconds"]), f"{each['jobs']:,}", each[by] or "-"]
                for each in document[f"{by}s"][: 5 * LISTED]
            ),
        ]
    found = [[*heads, "MAIN LOSS", "OUTCOME", "STARTED", "USER", "JOB"]]
    for job in document["jobs"]:
        losses, name = job["lost_gpu_seconds"], f"{job['name']} ({job['run'] or 'pid ' + str(job['pid'])})"
        facts = [max(losses, key=losses.get, default="-"), job["outcome"], clock(job["started"], "%b %d %H:%M")]
        found.append([*figures(job["gpu_seconds"], sum(losses.values())), *facts, job["user"], name])
    return found


def for_a_page(document: Document) -> dict[str, Any]:
    tables, zone = {by: rows(document, by) for by in BY}, clock(document["time"], "%Z")
    return {**document, "sentences": sentences(document), "tables": tables, "zone": zone}


def lines(document: Document) -> Iterator[tuple[str, str]]:
    first, *others = sentences(document)
    yield from [(first, "bold"), *((each, "") for each in others)]
    if (found := rows(document, document["by"]))[1:]:
        numbers = found[0].index("LOST") + 1 + (document["by"] != "job")
        head, *body = table(found, left=range(numbers, len(found[0])))
        yield from [("", ""), (head, "over"), *((line, "") for line in body)]
    if document["by"] == "job" and (more := document["total"]["jobs"] - len(document["jobs"])):
        yield f"And {more:,} more, which --csv and --json list.", "over"


def _cell(text: str) -> str:
    """A spreadsheet would run what begins like a formula, also after a separator of another locale."""
    return re.sub(r"(^|[;,])(?= *[\"']*[-+=@])", r"\1'", clean(text, 4096))


def write_csv(document: Document, jobs: Iterable[Document], file: IO[str]) -> None:
    writer, by = csv.writer(file, lineterminator="\n"), document["by"]
    figures = ["gpu_seconds", "lost_gpu_seconds", "lost_cost"]
    if by != "job":
        writer.writerow([by, "jobs", *figures])
        for each in document[f"{by}s"]:
            lost = each["lost_gpu_seconds"]
            writer.writerow([_cell(each[by]), each["jobs"], each["gpu_seconds"], lost, _cost(document, lost)])
        return
    names, shares = ("name", "run", "user", "slurm_job"), [each.value for each in Share]
    writer.writerow([*names, "started", "ended", "outcome", *figures, *(f"{each}_gpu_seconds" for each in shares)])
    for job in jobs:
        lost, own = round(sum(job["lost_gpu_seconds"].values()), 1), job["gpu_seconds_by_share"]
        times = (job[name] and clock(job[name], "%Y-%m-%dT%H:%M:%S%z") for name in ("started", "ended"))
        row = [*(_cell(job[name]) for name in names), *times, job["outcome"], job["gpu_seconds"], lost]
        writer.writerow([*row, _cost(document, lost), *(own.get(each, 0) for each in shares)])
