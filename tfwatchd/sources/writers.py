"""Finds the process that writes an event file: by an open descriptor, else by the pid in the file's name."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tfwatchd.sources import kernel, processes
from tfwatchd.sources.processes import Stat
from tfwatchd.tfevents.names import Origin, is_event_file

# Names and first records are cut to whole seconds.
CLOCK_SLACK_SECONDS = 2
_COPIERS = frozenset({"rsync", "cp", "mv", "scp", "sftp", "sftp-server", "sshd", "sshfs", "rclone", "tar", "syncthing"})
_GPU_DEVICE = re.compile(r"/dev/(nvidia\d+|kfd|dxg|accel\d*|dri/render)")


class EventFile(NamedTuple):
    path: str
    real_path: str
    inode: int
    size: int
    run: str
    origin: Origin
    last_wall_time: float

    @property
    def name(self) -> str:
        return os.path.basename(self.real_path)


class Descriptor(NamedTuple):
    pid: int
    fd: int
    target: str
    inode: int | None

    def is_open(self) -> bool:
        """By name, since the folder may have been renamed, and a deleted file is still open."""
        try:
            return os.path.basename(self.target) in os.readlink(f"/proc/{self.pid}/fd/{self.fd}")
        except OSError:
            return False


def _targets(pid: int) -> Iterator[tuple[int, str]]:
    # readlink does not touch the file's own file system, as stat would.
    for fd in processes.numbered(f"/proc/{pid}/fd"):
        try:
            yield fd, os.readlink(f"/proc/{pid}/fd/{fd}")
        except OSError:
            continue


def opens_gpu(pid: int) -> bool:
    return any(_GPU_DEVICE.match(target) for _, target in _targets(pid))


def scan() -> dict[str, list[Descriptor]]:
    """Every event file that is open for writing, by its name."""
    found = defaultdict(list)
    for pid in processes.numbered("/proc"):
        for fd, target in _targets(pid):
            if "tfevents" in target and is_event_file(name := os.path.basename(target)):
                info = kernel.table(f"/proc/{pid}/fdinfo/{fd}", "flags:", "ino:")
                if int(str(info.get("flags:", 0)), 8) & (os.O_WRONLY | os.O_RDWR):
                    found[name].append(Descriptor(pid, fd, target, info.get("ino:")))
    return found


def by_descriptor(file: EventFile, descriptors: Mapping[str, list[Descriptor]]) -> tuple[Stat, Descriptor] | None:
    holders = [
        (stat, descriptor)
        for descriptor in descriptors.get(file.name, ())
        if descriptor.target == file.real_path or descriptor.inode == file.inode  # a container's path is another
        if (stat := processes.read_stat(descriptor.pid)) and stat.name not in _COPIERS
    ]
    if not holders:
        return None
    # Forked loaders inherit the descriptor, so the writer is the oldest holder.
    pids = {stat.pid for stat, _ in holders}
    stat, descriptor = min(holders, key=lambda holder: (holder[0].parent in pids, holder[0].start_ticks))
    # Records from before a process began are being copied by it, not logged.
    return (stat, descriptor) if stat.started_wall_time <= file.last_wall_time + CLOCK_SLACK_SECONDS else None


def by_name(file: EventFile) -> Stat | None:
    pid, opened = file.origin.pid, file.origin.wall_time
    if not pid or opened is None or (stat := processes.read_stat(pid)) is None or stat.ended:
        return None
    if stat.started_wall_time > opened + CLOCK_SLACK_SECONDS or stat.parent == 2 or pid <= 2:
        return None  # the pid was reused, or is a container's
    # TensorFlow 2 keeps its file open, so if we can see that it does not, it is done with it.
    if file.name.endswith(".v2") and next(_targets(pid), None):
        return None
    return stat
