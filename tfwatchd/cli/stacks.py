"""`tfwatchd stacks`: where a job's processes are now. It reads them with the caller's own rights."""

from argparse import Namespace
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from tfwatchd.cli import chosen, output
from tfwatchd.core import tuning
from tfwatchd.core.errors import Failed
from tfwatchd.core.frame import Frame, JobReading
from tfwatchd.core.frame.missing import UNREAD, Reading, at_least, at_most
from tfwatchd.core.history import activity
from tfwatchd.core.judge import wait_chain
from tfwatchd.sources.gpus.supervisor import Gpus
from tfwatchd.sources.linux import processes
from tfwatchd.sources.linux.access import DIRECT
from tfwatchd.sources.stacks import dumps
from tfwatchd.sources.stacks.dumps import Seen
from tfwatchd.views import stacks

MAX_CHILDREN_TRIED = 16


def _job(job: JobReading) -> JobReading:
    if job.ranks:
        return job
    # A launcher stands for its ranks.
    children = [child for child in job.pids[1:] if child not in job.loader_pids and processes.is_python(child)]
    below = filter(None, map(chosen.read, children[:MAX_CHILDREN_TRIED]))
    return next((child for child in below if child.ranks), job)


def _gpu_ratios(job: JobReading) -> dict[int, Reading]:
    """By each rank's pid. Under NCCL, a rank's stack does not show whether it waits."""
    if not job.ranks:
        return {}
    gpus = Gpus(reads_gpm=False)
    try:
        frame = Frame(wall_time=0, monotonic_seconds=0, hostname="", gpus=gpus.poll(is_wanted=True).gpus)
    finally:
        gpus.stop()
    shares = activity.on_gpus(job, frame).gpu_utilization_ratio
    return {rank.pid: shares.get(gpu, UNREAD) for rank in job.ranks for gpu in activity.own_gpus(rank, frame)}


def _groups(seen: Sequence[Seen], lead: int, gpu_ratios: Mapping[int, Reading]) -> list[dict[str, Any]]:
    """The one that the others wait for comes first, then the rarest."""
    spinning = {pid for pid, share in gpu_ratios.items() if at_least(share, tuning.SPIN_RATIO)}
    unused = {pid for pid, share in gpu_ratios.items() if at_most(share, tuning.IDLE_GPU_RATIO)}
    chain = wait_chain.follow([process.place for process in seen], lead, spinning, unused)
    groups = defaultdict[object, list[Seen]](list)
    for process in seen:
        groups[process.stack, process.place.doing, process.blocked, process.problem].append(process)

    def order(group: list[Seen]) -> tuple[bool, bool, int]:
        is_end = any(process.place is chain.end for process in group)
        return not is_end, group[0].place.doing in wait_chain.RESTING, len(group)

    return list(map(_group, sorted(groups.values(), key=order)))


def _group(group: list[Seen]) -> dict[str, Any]:
    first = group[0]
    places = [process.place for process in group]
    return {
        "pids": [place.pid for place in places],
        "ranks": sorted({place.rank for place in places if place.rank is not None}),
        "workers": sum(place.worker is not None for place in places),
        "activity": first.place.doing.value,
        "waits_for": first.blocked,
        "other_pid": first.place.other_pid,
        "steady": all(place.stack for place in places),
        "problem": first.problem,
        "frames": [{**call._asdict(), "own": call.is_own} for call in first.stack],
    }


def main(options: Namespace) -> None:
    job = _job(chosen.process(options))
    seen = dumps.take(job, reads_stacks=True, access=DIRECT)
    document = {"name": job.name, "pid": job.pid, "groups": _groups(seen, job.pid, _gpu_ratios(job))}
    has_stacks = any(process.stack for process in seen)
    if has_stacks or any(process.blocked for process in seen):
        output.answer(options.json, document, stacks.lines(document))
    if not has_stacks:
        raise Failed(
            f"cannot read the stacks of process {job.pid}: {seen[0].problem or 'it runs no Python'};"
            " tfwatchd doctor says what is needed"
        )
