"""Finds the process that writes an event file: by an open descriptor, else by the pid in the file's name."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from tfwatchd.formats import tables
from tfwatchd.formats.console import log as console
from tfwatchd.formats.tfevents.names import Origin, is_event_file
from tfwatchd.sources.jobs.identities import Identities, Identity
from tfwatchd.sources.linux import kernel, mounts, owners, processes
from tfwatchd.sources.linux.processes import Stat
from tfwatchd.sources.runs.files import LogFile

# Names and first records are cut to whole seconds.
CLOCK_SLACK_SECONDS = 2
_COPIERS = frozenset({"rsync", "cp", "mv", "scp", "sftp", "sftp-server", "sshd", "sshfs", "rclone", "tar", "syncthing"})
COPIERS_AND_SERVERS = _COPIERS | {"smbd", "ganesha.nfsd", "virtiofsd"}
_GPU_DEVICE = re.compile(r"/dev/(nvidia\d+|kfd|dxg|accel\d*|dri/render)")


class Descriptor(NamedTuple):
    pid: int
    fd: int
    target: str
    inode: int | None  # from Linux 5.14
    namespace: str  # of mounts

    @property
    def key(self) -> tuple[str, int | None, str]:
        """Of its file, without a look at its file system."""
        return self.target, self.inode, self.namespace

    @property
    def is_event_file(self) -> bool:
        return is_event_file(os.path.basename(self.target))

    def is_open(self) -> bool:
        """By name, since the folder may have been renamed, and a deleted file is still open."""
        return os.path.basename(self.target) in kernel.link(f"/proc/{self.pid}/fd/{self.fd}")


def opens_gpu(pid: int) -> bool:
    return any(_GPU_DEVICE.match(target) for _, target in processes.targets(pid))


def writes_for_others(stat: Stat) -> bool:
    """It copies files, or serves them as bindfs, mergerfs and fuse-overlayfs do."""
    if stat.name in COPIERS_AND_SERVERS:
        return True
    return not _may_be_python(stat) and any(target == "/dev/fuse" for _, target in processes.targets(stat.pid))


def may_be_log(name: str) -> bool:
    return is_event_file(name) or tables.may_be(name) or console.may_be(name)


def written_file(pid: int, fd: int, target: str) -> Descriptor | None:
    """If the descriptor is of a file that is open for writing."""
    if not target.startswith("/") or re.match(r"/(proc|sys|dev(?!/shm))/", target):
        return None
    if not processes.writes_to(pid, fd):
        return None
    return Descriptor(
        pid, fd, target, kernel.table(f"/proc/{pid}/fdinfo/{fd}", "ino:").get("ino:"), mounts.namespace(pid)
    )


def written_by(pid: int, is_wanted: Callable[[str], bool] = is_event_file) -> Iterator[Descriptor]:
    for fd, target in processes.targets(pid):
        if is_wanted(target.rpartition("/")[2]) and (found := written_file(pid, fd, target)):
            yield found


def scan() -> dict[str, list[Descriptor]]:
    """Every event file that is open for writing, by its name."""
    found = defaultdict(list)
    for pid in processes.numbered("/proc"):
        for descriptor in written_by(pid):
            found[os.path.basename(descriptor.target)].append(descriptor)
    return found


def contained() -> dict[int, list[int]]:
    """The Python processes of other pid namespaces, by the pid that they know themselves by."""
    found = defaultdict(list)
    for pid in filter(processes.is_python, processes.numbered("/proc")):
        if (inner := processes.inner_pid(pid)) != pid:
            found[inner].append(pid)
    return found


def by_descriptor(file: LogFile, descriptors: Mapping[str, list[Descriptor]]) -> tuple[Stat, Descriptor] | None:
    holders = [
        (stat, descriptor)
        for descriptor in descriptors.get(file.name, ())
        if descriptor.target == file.real_path or descriptor.inode == file.inode  # a container's path is another
        if mounts.is_reachable(file.path, descriptor.pid) and owners.agree(file.owner, descriptor.pid)
        if (stat := processes.read_stat(descriptor.pid)) and not writes_for_others(stat)
    ]
    if not holders:
        return None
    # Forked loaders inherit the descriptor, so the writer is the oldest holder.
    pids = {stat.pid for stat, _ in holders}
    stat, descriptor = min(holders, key=lambda holder: (holder[0].parent in pids, holder[0].start_ticks))
    # Records from before a process began are being copied by it, not logged.
    return (stat, descriptor) if stat.started_wall_time <= file.last_wall_time + CLOCK_SLACK_SECONDS else None


def could_have_opened(stat: Stat, origin: Origin, identity: Identity | None) -> bool:
    """Else the pid was reused, or is another host's."""
    if origin.wall_time is None or stat.started_wall_time > origin.wall_time + CLOCK_SLACK_SECONDS or stat.ended:
        return False
    return identity is not None and identity.hostname in ("", origin.host)


def by_name(file: LogFile, identities: Identities, inner: Mapping[int, list[int]]) -> Stat | None:
    """`inner` is what `contained` found."""
    if not (pid := file.origin.pid):
        return None
    found = [
        stat
        for candidate in (pid, *inner.get(pid, ()))
        if (stat := processes.read_stat(candidate))
        and _may_be_python(stat)
        and mounts.is_reachable(file.path, candidate)
        if owners.agree(file.owner, candidate) and could_have_opened(stat, file.origin, identities.of(stat))
        # TensorFlow 2 keeps its file open, so if we can see that it does not, it is done with it.
        if not (file.name.endswith(".v2") and next(processes.targets(candidate), None))
    ]
    return max(found, key=lambda stat: stat.start_ticks, default=None)


def _may_be_python(stat: Stat) -> bool:
    return processes.is_python(stat.pid) or stat.name.startswith(("python", "pt_main"))
