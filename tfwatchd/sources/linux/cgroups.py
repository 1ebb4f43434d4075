"""A process's cgroup, v1 or v2. A hybrid host has both, so the version is chosen for each controller."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from tfwatchd.core.frame import CgroupReading
from tfwatchd.core.frame.missing import UNREAD, Missing, Reading, at_most, first_known
from tfwatchd.core.text import clean
from tfwatchd.sources.host import REFAULTS, SWAP_IN, SWAP_OUT, swapped_bytes
from tfwatchd.sources.linux import kernel, mounts
from tfwatchd.sources.linux.kernel import PAGE_BYTES

_UNIFIED = ""
# v1 writes "no limit" as a number near 2**63.
_NO_LIMIT_BYTES = 1 << 60


class _Files(NamedTuple):
    """What one version of cgroups calls them."""

    limits: tuple[str, ...]
    usage: str
    events: str
    quota: tuple[str, ...]
    freezer: str
    anonymous: str  # in memory.stat
    prefix: str  # of the other counters there that include its descendants


_V1 = _Files(
    limits=("memory.limit_in_bytes",),
    usage="memory.usage_in_bytes",
    events="memory.oom_control",
    quota=("cpu.cfs_quota_us", "cpu.cfs_period_us"),
    freezer="freezer.state",
    anonymous="total_rss",
    prefix="total_",
)
_V2 = _Files(
    ("memory.max", "memory.high"), "memory.current", "memory.events", ("cpu.max",), "cgroup.events", "anon", ""
)
_FILES_BY_MOUNT = {"cgroup": _V1, "cgroup2": _V2}


class _Place(NamedTuple):
    path: str
    folders: list[str]  # its own, then each ancestor's: the limit that binds is often one of theirs
    files: _Files


class Cgroups:
    def __init__(self, proc: str = "/proc") -> None:
        self._proc = proc
        self._readings: dict[str, CgroupReading | Missing] = {}
        self._mounts: dict[str, mounts.Mount] = {}  # by controller
        for mount in mounts.read(f"{proc}/self"):
            if mount.kind == "cgroup":
                self._mounts |= dict.fromkeys(mount.options.split(","), mount)
            elif mount.kind == "cgroup2":
                self._mounts[_UNIFIED] = mount

    def expire(self) -> None:
        self._readings.clear()

    def read(self, pid: int) -> CgroupReading | Missing:
        """Ranks and neighbours often share one, which is read once until it expires."""
        membership = kernel.read_or_empty(f"{self._proc}/{pid}/cgroup")
        if membership not in self._readings:
            self._readings[membership] = _read(self._places(membership))
        return self._readings[membership]

    def _places(self, membership: str) -> dict[str, _Place]:
        places = {}
        for line in membership.splitlines():
            controllers, _, path = line.partition(":")[2].partition(":")
            for controller in self._mounts.keys() & controllers.split(","):
                mount = self._mounts[controller]
                # A path with ".." lies outside our cgroup namespace.
                if kernel.is_under(path, mount.root) and "/.." not in path:
                    parts = re.findall("[^/]+", path[len(mount.root) :])
                    folders = [os.path.join(mount.point, *parts[:depth]) for depth in range(len(parts), -1, -1)]
                    places[controller] = _Place(path, folders, _FILES_BY_MOUNT[mount.kind])
        return places


def _read(places: Mapping[str, _Place]) -> CgroupReading | Missing:
    unified = places.get(_UNIFIED)
    memory = places.get("memory", unified)
    cpu = places.get("cpu", unified)
    if memory is None:
        return Missing("no memory cgroup is mounted where the daemon can see it")
    # The root's figures are the whole host's.
    own = _read_memory(memory) if memory.path != "/" else {}
    quota = _read_quota(cpu) if cpu else {}
    pressure = {}
    if unified and unified.path != "/":
        pressure = kernel.pressure(lambda resource: f"{unified.folders[0]}/{resource}.pressure")
    frozen = any(map(_is_frozen, filter(None, [places.get("freezer"), unified])))
    return CgroupReading(clean(memory.path), **own, **quota, pressure_seconds_total=pressure, frozen=frozen)


def _read_memory(place: _Place) -> dict[str, Reading]:
    own = place.folders[0]
    files = place.files
    refaults = f"{files.prefix}workingset_refault_anon"
    file_refaults = [files.prefix + name for name in REFAULTS]
    stat = kernel.table(f"{own}/memory.stat", *SWAP_IN, *SWAP_OUT, refaults, *file_refaults, "total_swap")
    return _read_limit(place) | {
        "memory_bytes": kernel.number(f"{own}/{files.usage}"),
        "file_refault_bytes_total": kernel.pick(stat, *file_refaults, scale=PAGE_BYTES),
        "swap_bytes": first_known(kernel.pick(stat, "total_swap"), kernel.number(f"{own}/memory.swap.current")),
        "swap_in_bytes_total": first_known(swapped_bytes(stat, SWAP_IN), kernel.pick(stat, refaults, scale=PAGE_BYTES)),
        "swap_out_bytes_total": swapped_bytes(stat, SWAP_OUT),
        "oom_kills_total": kernel.pick(kernel.table(f"{own}/{files.events}", "oom_kill"), "oom_kill"),
    }


def _read_limit(place: _Place) -> dict[str, Reading]:
    """What is held is counted in the cgroup that sets the lowest limit."""
    limits = [
        (limit, folder)
        for folder in place.folders
        for name in place.files.limits
        if at_most(limit := kernel.number(f"{folder}/{name}"), _NO_LIMIT_BYTES)
    ]
    if not limits:
        return {"memory_limit_bytes": Missing("no memory limit")}
    limit, folder = min(limits)
    held = kernel.table(f"{folder}/memory.stat", place.files.anonymous, f"{place.files.prefix}shmem")
    return {"memory_limit_bytes": limit, "held_bytes": sum(held.values()) if held else UNREAD}


def _read_quota(place: _Place) -> dict[str, Reading]:
    """Throttling is counted in the cgroup that sets the tightest quota."""
    quotas = []
    for folder in place.folders:
        text = "".join(kernel.read_or_empty(f"{folder}/{name}") for name in place.files.quota)
        if match := re.match(r"([1-9][0-9]{0,19})\s([1-9][0-9]{0,19})", text):
            quotas.append((int(match[1]) / int(match[2]), folder))
    if not quotas:
        return {}
    cores, folder = min(quotas)
    stat = kernel.table(f"{folder}/cpu.stat", "nr_periods", "nr_throttled")
    return {
        "cpu_quota_cores": cores,
        "cpu_periods_total": kernel.pick(stat, "nr_periods"),
        "cpu_throttled_periods_total": kernel.pick(stat, "nr_throttled"),
    }


def _is_frozen(place: _Place) -> bool:
    return bool(re.search("FROZEN|frozen 1", kernel.read_or_empty(f"{place.folders[0]}/{place.files.freezer}")))
