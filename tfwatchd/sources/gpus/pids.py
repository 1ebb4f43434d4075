"""In a container, an older driver lists the host's pids, which match none of ours."""

from collections.abc import Sequence
from operator import itemgetter

from tfwatchd.core.frame import JobReading
from tfwatchd.sources.gpus.readings import Answer
from tfwatchd.sources.linux import processes

DEVICE = "/dev/nvidia{}"


def ours_by_listed(answers: Sequence[Answer], jobs: Sequence[JobReading]) -> dict[int, int]:
    """By the device files that the jobs have open. Empty if any listed pid is one of this namespace.

    CUDA also opens GPUs that it does not use, so those must list exactly as many processes as have them open.
    Pids rise in the same order in both namespaces.
    """
    by_device = {
        DEVICE.format(answer.get("minor")): set(map(itemgetter(0), answer.get("processes") or ())) for answer in answers
    }
    listed = set[int]().union(*by_device.values())
    if not listed or any(map(processes.cpu_clock, listed)):
        return {}
    holders = []
    strangers: set[int] = set()
    for job in jobs:
        for part in job.parts:
            if opened := by_device.keys() & dict(processes.targets(part.pid)).values():
                holders.append(part.pid)
                strangers.update(*map(by_device.__getitem__, opened))
    return dict(zip(sorted(strangers), sorted(holders), strict=True)) if len(strangers) == len(holders) else {}
