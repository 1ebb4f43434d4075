"""`tfwatchd stacks`: where a job's processes are now. It reads them with the caller's own rights."""

import os
import sys
from argparse import Namespace
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from tfwatchd.cli import doctor
from tfwatchd.cli.status import NoDaemon, fetch
from tfwatchd.core.errors import BadSettings, Failed
from tfwatchd.core.frame import JobReading
from tfwatchd.core.judge import wait_chain
from tfwatchd.core.snapshot import Outputs
from tfwatchd.daemon import settings
from tfwatchd.sources.jobs.tracker import Jobs
from tfwatchd.sources.linux import processes
from tfwatchd.sources.stacks import dumps
from tfwatchd.sources.stacks.dumps import Seen
from tfwatchd.views import cells, choice, stacks, status, strict_json, terminal

MAX_PID = 1 << 22
MAX_CHILDREN_TRIED = 16


def _pid(options: Namespace) -> int:
    if options.job.isascii() and options.job.isdecimal() and len(options.job) < 10:
        return int(options.job)
    loaded = settings.load(options.config, os.environ, vars(options), secrets=settings.CREDENTIALS)
    try:
        seen = fetch(loaded)
    except NoDaemon:
        seen = status.document(doctor.sample(loaded), (), Outputs())
    return int(choice.job(seen["jobs"], options.job)["pid"])


def _read(pid: int) -> JobReading | None:
    jobs = Jobs()
    try:
        return next(iter(jobs.poll([], [pid]).jobs), None)
    finally:
        jobs.close()


def _job(pid: int) -> JobReading:
    if not 0 < pid <= MAX_PID or (job := _read(pid)) is None:
        raise BadSettings(f"there is no process {pid}")
    # A launcher stands for its ranks.
    children = [each for each in job.pids[1:] if each not in job.loader_pids and processes.is_python(each)]
    below = () if job.ranks else map(_read, children[:MAX_CHILDREN_TRIED])
    return next((each for each in below if each and each.ranks), job)


def _groups(seen: Sequence[Seen], lead: int) -> list[dict[str, Any]]:
    """The one that the others wait for comes first, then the rarest."""
    chain, groups = wait_chain.follow([each.place for each in seen], lead), defaultdict[object, list[Seen]](list)
    for each in seen:
        groups[each.stack, each.place.doing, each.blocked, each.problem].append(each)

    def order(group: list[Seen]) -> tuple[bool, bool, int]:
        is_end = chain is not None and any(each.place is chain.end for each in group)
        return not is_end, group[0].place.doing in wait_chain.RESTING, len(group)

    return [
        {
            "pids": [each.place.pid for each in group],
            "ranks": sorted({each.place.rank for each in group if each.place.rank is not None}),
            "workers": sum(each.place.worker is not None for each in group),
            "activity": first.place.doing.value,
            "waits_for": first.blocked,
            "other_pid": first.place.other_pid,
            "steady": all(each.place.stack for each in group),
            "problem": first.problem,
            "frames": [{**call._asdict(), "own": call.is_own} for call in first.stack],
        }
        for group in sorted(groups.values(), key=order)
        for first in group[:1]
    ]


def main(options: Namespace) -> None:
    job = _job(_pid(options))
    seen = dumps.take(job, reads_stacks=True)
    document = {"name": job.name, "pid": job.pid, "groups": _groups(seen, job.pid)}
    if any(each.stack or each.blocked for each in seen):
        text = terminal.styled(stacks.lines(document), cells.wants_colour(sys.stdout))
        print(strict_json.pretty(document) if options.json else text.rstrip(), flush=True)
    if not any(each.stack for each in seen):
        raise Failed(
            f"cannot read the stacks of process {job.pid}: {seen[0].problem or 'it runs no Python'};"
            " tfwatchd doctor says what is needed"
        )
