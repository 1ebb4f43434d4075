"""Holds a symbolic link to the rights of its owner, since we may read much that its owner may not."""

import contextlib
import errno
import os
import pwd
import re
import stat
from collections.abc import Iterator

MAX_LINKS = 40
REFUSED = "the owner of a link that leads to it may not read it"


def check(path: str, status: os.stat_result, for_uid: int = 0) -> bool:
    """`status` is of what `path` was opened as. Returns whether a link of another user than its owner led to it.

    Raises PermissionError if such a user, or `for_uid`, may not read it. Access lists are not consulted.
    """
    if re.fullmatch(r"/proc/\d+/fd/\d+", path):  # the process has opened it itself
        return False
    trusted = {0, os.geteuid(), status.st_uid}
    users = {for_uid} - trusted
    last = None
    for last in _route(path):
        if stat.S_ISLNK(last.st_mode):
            users |= {last.st_uid} - trusted
        elif not all(_allows(last, uid) for uid in users):
            raise PermissionError(errno.EACCES, REFUSED, path)
    if last is None or not os.path.samestat(last, status):
        raise FileNotFoundError(errno.ENOENT, "it has just been replaced", path)
    return bool(users)


def _allows(status: os.stat_result, uid: int) -> bool:
    groups = []
    with contextlib.suppress(KeyError):
        user = pwd.getpwuid(uid)
        groups = os.getgrouplist(user.pw_name, user.pw_gid)
    needed = stat.S_IXOTH if stat.S_ISDIR(status.st_mode) else stat.S_IROTH
    return status.st_uid == uid or bool(status.st_mode >> (3 if status.st_gid in groups else 0) & needed)


def _route(path: str) -> Iterator[os.stat_result]:
    """Each folder, link and file on the way. It goes by descriptors, so that none can be swapped once it is seen."""
    root = match[0] if (match := re.match(r"/proc/\d+/root(?=/)", path)) else ""
    waiting = (path[len(root) :] if os.path.isabs(path) else os.path.join(os.getcwd(), path)).split("/")
    here = os.open(root or "/", os.O_PATH)
    links = 0
    try:
        while waiting:
            if not (name := waiting.pop(0)):
                continue
            there = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=here)
            try:
                status = os.fstat(there)
                target = os.readlink("", dir_fd=there) if stat.S_ISLNK(status.st_mode) else None
                if target is None:
                    here, there = there, here
            finally:
                os.close(there)
            yield status
            if target is not None:
                if (links := links + 1) > MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
                waiting[:0] = [f"{root}/", *target.split("/")] if target.startswith("/") else target.split("/")
    finally:
        os.close(here)
