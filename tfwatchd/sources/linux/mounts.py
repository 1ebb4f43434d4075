"""Mount tables, and where a path of another mount namespace lies in ours. No file system is touched."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from tfwatchd.sources.linux import kernel

_SHARED = re.compile(r"nfs|cifs|smb|lustre|gpfs|ceph|beegfs|weka|panfs|9p|virtiofs|fuse\b")
# A line of mountinfo, as in proc(5).
_LINE = re.compile(r"^\d+ \d+ (\S+) ([^ \n]+) ([^ \n]+) .*? - (\S+) [^ \n]* (.*)", re.MULTILINE)


class Mount(NamedTuple):
    device: str
    root: str
    point: str
    kind: str
    options: str

    @property
    def is_shared(self) -> bool:
        """With other hosts."""
        return bool(_SHARED.match(self.kind))


class Reached(NamedTuple):
    path: str
    inner_path: str = ""  # the process's own name for it, if it can be reached only through its root


def read(process: str = "/proc/self") -> list[Mount]:
    rows = _LINE.findall(kernel.read_or_empty(f"{process}/mountinfo", to_the_end=True))
    return [
        Mount(device, _unescape(root), _unescape(point), kind, options) for device, root, point, kind, options in rows
    ]


def _unescape(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def holding(path: str, mounts: Sequence[Mount]) -> Mount | None:
    """Of two on one point, the later hides the earlier."""
    above = (mount for mount in reversed(mounts) if kernel.is_under(path, mount.point))
    return max(above, key=lambda mount: len(mount.point), default=None)


def _moved(path: str, old: str, new: str) -> str:
    return os.path.normpath(os.path.join(new, os.path.relpath(path, old)))


def translate(path: str, theirs: Sequence[Mount], ours: Sequence[Mount]) -> str | None:
    if (inner := holding(path, theirs)) is None:
        return None
    on_device = _moved(path, inner.point, inner.root)
    paths = [
        outer
        for mount in ours
        if mount.device == inner.device
        and kernel.is_under(on_device, mount.root)
        and holding(outer := _moved(on_device, mount.root, mount.point), ours) is mount
    ]
    if path in paths:
        return path
    # A container's own root is mounted under its runtime's folder, by a name that tells its user nothing.
    return min(paths, key=len, default=None) if inner.point != "/" else None


def namespace(process: int | str) -> str:
    return kernel.link(f"/proc/{process}/ns/mnt")


def is_reachable(path: str, pid: int) -> bool:
    """False if it is private to another container, whose files can have the same names and inode numbers."""
    private = re.match(r"/proc/(\d+)/root/", path)
    return private is None or namespace(private[1]) == namespace(pid)


def reach(pid: int, path: str) -> Reached:
    """`path` is as process `pid` sees it."""
    if namespace(pid) == namespace("self"):
        return Reached(path)
    outer = translate(path, read(f"/proc/{pid}"), read())
    return Reached(outer) if outer else Reached(f"/proc/{pid}/root{path}", path)
