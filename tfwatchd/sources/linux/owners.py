"""Whose a process is and whose a file, by the kernel's word. A file belongs to a job only if the two agree."""

import os
import re
from functools import lru_cache

from tfwatchd.core.frame.missing import known
from tfwatchd.sources.linux import kernel, mounts

# What NFS shows for root, and for a user that it cannot map. On a local disk it is a user like any other.
_NOBODY = (65534, 4294967294)
_MAY_HAVE_ONE_OWNER = re.compile(r"fuse|cifs|smb|9p|virtiofs|vboxsf|drvfs|vfat|exfat|ntfs")


def of_process(pid: int) -> int:
    """-1 once it is gone."""
    return kernel.table(f"/proc/{pid}/status", "Uid:").get("Uid:", -1)


def of_file(status: os.stat_result) -> int | None:
    """None where the file system gives all files one owner. Whoever may write there may write to each of them."""
    is_squashed = status.st_uid in _NOBODY and _is_shared(status.st_dev)
    return None if is_squashed or status.st_uid == _only_owner(status.st_dev) else status.st_uid


def agree(file_owner: int | None, pid: int) -> bool:
    """The user who logged in counts too, since that user's shell opens the output of `sudo python ... > log`."""
    return file_owner in (None, of_process(pid)) or file_owner == known(kernel.number(f"/proc/{pid}/loginuid"))


def _mounts_of(device: int, process: str) -> list[mounts.Mount]:
    return [mount for mount in mounts.read(process) if mount.device == f"{os.major(device)}:{os.minor(device)}"]


@lru_cache(256)
def _is_shared(device: int) -> bool:
    """From inside a container, the volumes of other containers are only among the host's mounts."""
    return any(mount.is_shared for process in ("/proc/self", "/proc/1") for mount in _mounts_of(device, process))


@lru_cache(256)
def _only_owner(device: int) -> int | None:
    for mount in _mounts_of(device, "/proc/self"):
        if _MAY_HAVE_ONE_OWNER.match(mount.kind):
            try:
                return os.stat(mount.point).st_uid
            except OSError:
                continue
    return None
