"""Which processes look like training, but show no progress that we can read."""

import time
from collections.abc import Sequence

from tfwatchd.core.fairness import in_turns
from tfwatchd.core.frame import JobReading, Purpose, Unread
from tfwatchd.core.frame.missing import Missing, known
from tfwatchd.sources.linux import kernel
from tfwatchd.sources.runs.finding.consoles import Console
from tfwatchd.sources.runs.finding.finder import Suspect

# More than it takes to import a framework.
MIN_CPU_SECONDS = 20
MIN_AGE_SECONDS = 30
MAX_UNREAD = 20
_TRAINING = (Purpose.SCRIPT, Purpose.TRAINER, Purpose.LEARNER)


def _is_silent(console: Console) -> bool:
    """By its position in the file, since a look at the file itself can hang."""
    stdout = next(iter(console.files), None)
    return stdout is not None and kernel.table(f"/proc/{stdout.pid}/fdinfo/{stdout.fd}", "pos:").get("pos:") == 0


def find(
    suspects: Sequence[Suspect], jobs: Sequence[JobReading] | Missing, cpu_seconds: float = MIN_CPU_SECONDS
) -> tuple[Unread, ...]:
    leads: set[int] = set()
    members: set[int] = set()
    read: set[int] = set()
    for job in known(jobs) or ():
        leads.add(job.pid)
        members.update(job.pids)
        if job.open_runs or job.closed_runs or job.has_steps:
            read.update(job.pids)
    parents = {suspect.stat.pid: suspect.stat.parent for suspect in suspects if suspect.has_framework}
    launchers = set(map(parents.get, members | leads))
    found = []
    for stat, identity, has_framework, console, *_ in in_turns(suspects, lambda suspect: suspect.identity.uid):
        if not (has_framework and console and identity.purpose in _TRAINING) or stat.pid in read:
            continue
        stands_alone = stat.pid not in members | launchers and stat.parent not in parents
        is_busy = stat.pid in leads or (stands_alone and stat.own_cpu_seconds >= cpu_seconds)
        if is_busy and time.time() - stat.started_wall_time >= MIN_AGE_SECONDS:
            found.append(Unread(stat.pid, identity.name, console.unreadable, _is_silent(console)))
    return tuple(found[:MAX_UNREAD])
