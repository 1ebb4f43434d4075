"""Keys the digests of the jobs' commands, since a plain one would confirm a guess at a secret argument."""

import hmac
from dataclasses import replace

from tfwatchd.core.frame import Frame, JobReading
from tfwatchd.core.frame.missing import Missing


def keyed(frame: Frame, key: str) -> Frame:
    """Equal digests of one user stay equal."""
    if isinstance(frame.jobs, Missing):
        return frame
    return replace(frame, jobs=tuple(_keyed(job, key) for job in frame.jobs))


def _keyed(job: JobReading, key: str) -> JobReading:
    if not job.command_digest:
        return job
    # With the user in it, nobody can test a guess by running it as a job of their own.
    message = ascii([job.owner.user, job.command_digest])
    return replace(job, command_digest=hmac.digest(key.encode(), message.encode(), "sha256").hex()[:16])
