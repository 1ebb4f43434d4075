"""Which processes look like training, but show no progress that we can read."""

import time
from collections.abc import Sequence

from tfwatchd.core.fairness import in_turns
from tfwatchd.core.frame import JobReading, Purpose, Unread
from tfwatchd.core.frame.missing import Missing, known
from tfwatchd.sources.runs.finding.finder import Suspect

# More than it takes to import a framework.
MIN_CPU_SECONDS = 20
MIN_AGE_SECONDS = 30
MAX_UNREAD = 20


def find(suspects: Sequence[Suspect], jobs: Sequence[JobReading] | Missing) -> tuple[Unread, ...]:
    all_jobs = known(jobs) or ()
    on_gpus = {job.pid for job in all_jobs}
    read = {pid for job in all_jobs if job.open_runs or job.closed_runs or job.has_steps for pid in job.pids}
    others = {pid for job in all_jobs for pid in job.pids} - on_gpus
    parents = {suspect.stat.pid: suspect.stat.parent for suspect in suspects if suspect.has_framework}
    launchers = {parents.get(pid) for pid in (*read, *others, *on_gpus)}
    return tuple(
        Unread(stat.pid, identity.name, console.unreadable)
        for stat, identity, has_framework, console, _ in in_turns(suspects, lambda suspect: suspect.identity.uid)
        if has_framework and console and stat.pid not in read
        if stat.pid in on_gpus or not (stat.pid in others or stat.pid in launchers or stat.parent in parents)
        if stat.pid in on_gpus or stat.own_cpu_seconds >= MIN_CPU_SECONDS
        if identity.purpose in (Purpose.SCRIPT, Purpose.TRAINER, Purpose.LEARNER)
        if time.time() - stat.started_wall_time >= MIN_AGE_SECONDS
    )[:MAX_UNREAD]
