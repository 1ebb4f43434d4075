"""The process that JOB names, for the commands that read it with the caller's own rights."""

import re
from argparse import Namespace

from tfwatchd.cli import doctor
from tfwatchd.cli.client import NoDaemon, fetch
from tfwatchd.core.errors import BadSettings
from tfwatchd.core.frame import JobReading
from tfwatchd.core.frame.missing import known
from tfwatchd.core.snapshot import Outputs
from tfwatchd.daemon import settings
from tfwatchd.sources.jobs.tracker import Jobs
from tfwatchd.sources.linux.table import ProcessTable
from tfwatchd.views import choice, status


def process(options: Namespace) -> JobReading:
    pid = _pid(options)
    if (job := read(pid)) is None:
        raise BadSettings(f"there is no process {pid}")
    return job


def _pid(options: Namespace) -> int:
    if re.fullmatch("[0-9]{1,9}", options.job):
        return int(options.job)
    loaded = settings.of_command(options, secrets=settings.CREDENTIALS)
    try:
        seen = fetch(loaded)
    except NoDaemon:
        seen = status.document(doctor.sample(loaded), (), Outputs())
    return int(choice.job(seen["jobs"], options.job)["pid"])


def read(pid: int) -> JobReading | None:
    jobs = Jobs()
    try:
        return next(iter(known(jobs.poll(ProcessTable(), [], [pid]).jobs) or ()), None)
    finally:
        jobs.close()
