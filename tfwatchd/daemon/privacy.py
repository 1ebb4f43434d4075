"""Who may see an incident's detail: the names of a job's files and functions, its log's path, and its last error.

The detail is stored whole. Each way out of the daemon passes through one of these functions.
"""

import os

from tfwatchd.core.incidents import LAST_ERROR, Incident
from tfwatchd.daemon.settings import Settings
from tfwatchd.sources.jobs.identities import user_name


def for_reader(detail: str, incident: Incident, uid: int | None, settings: Settings) -> str:
    """`uid` is None if the kernel cannot say who asks."""
    if not detail or uid == 0 or _is_owner(uid, incident.user):
        return detail
    return _for_anyone(detail, settings)


def for_sending(detail: str, owner: str, settings: Settings) -> str:
    """To receivers and to the log. Even root's have readers who are not root, so only our own jobs are an exception."""
    if not detail or _is_owner(os.geteuid(), owner):
        return detail
    return _for_anyone(detail, settings)


def _is_owner(uid: int | None, owner: str) -> bool:
    return uid is not None and user_name(uid) == owner


def _for_anyone(detail: str, settings: Settings) -> str:
    """By today's settings, since it may have been stored under others."""
    place, heading, error = detail.partition(LAST_ERROR)
    shown = place if settings.stacks else ""
    if settings.error_lines:
        shown += heading + error
    return shown.rstrip()
