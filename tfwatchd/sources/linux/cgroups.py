"""A process's cgroup, v1 or v2. A hybrid host has both, so the version is chosen for each controller."""

import os
from typing import NamedTuple

from tfwatchd.core.frame import CgroupReading
from tfwatchd.core.frame.missing import UNREAD, Missing, Reading, known
from tfwatchd.core.text import clean
from tfwatchd.sources.host import REFAULTS, SWAP_IN, SWAP_OUT, swapped_bytes
from tfwatchd.sources.linux import kernel, mounts
from tfwatchd.sources.linux.kernel import PAGE_BYTES

_UNIFIED = ""
# v1 writes "no limit" as a number near 2**63.
_NO_LIMIT_BYTES = 1 << 60


class _Place(NamedTuple):
    path: str
    folders: list[str]  # its own, then each ancestor's: the limit that binds is often one of theirs
    v2: bool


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
            self._readings[membership] = self._read(self._places(membership))
        return self._readings[membership]

    def _read(self, places: dict[str, _Place]) -> CgroupReading | Missing:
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
        frozen = _is_frozen(places.get("freezer"), unified)
        return CgroupReading(clean(memory.path), **own, **quota, pressure_seconds_total=pressure, frozen=frozen)

    def _places(self, membership: str) -> dict[str, _Place]:
        places = {}
        for line in membership.splitlines():
            controllers, _, path = line.partition(":")[2].partition(":")
            for controller in {"memory", "cpu", "freezer", _UNIFIED}.intersection(controllers.split(",")):
                mount = self._mounts.get(controller)
                # A path with ".." lies outside our cgroup namespace.
                if mount and kernel.is_under(path, mount.root) and "/.." not in path:
                    parts = [part for part in path[len(mount.root) :].split("/") if part]
                    folders = [os.path.join(mount.point, *parts[:depth]) for depth in range(len(parts), -1, -1)]
                    places[controller] = _Place(path, folders, controller == _UNIFIED)
        return places


def _read_memory(place: _Place) -> dict[str, Reading]:
    own = place.folders[0]
    limit_files = ("memory.max", "memory.high") if place.v2 else ("memory.limit_in_bytes",)
    limits = [
        (limit, folder)
        for folder in place.folders
        for name in limit_files
        if (limit := known(kernel.number(f"{folder}/{name}"))) is not None and limit < _NO_LIMIT_BYTES
    ]
    prefix = "" if place.v2 else "total_"
    refaults = f"{prefix}workingset_refault_anon"
    file_refaults = [prefix + name for name in REFAULTS]
    stat = kernel.table(f"{own}/memory.stat", *SWAP_IN, *SWAP_OUT, refaults, *file_refaults, "total_swap")
    held = {}
    if limits:
        held = kernel.table(f"{min(limits)[1]}/memory.stat", "anon" if place.v2 else "total_rss", f"{prefix}shmem")
    swap_in = swapped_bytes(stat, SWAP_IN)
    events = kernel.table(f"{own}/memory.events" if place.v2 else f"{own}/memory.oom_control", "oom_kill")
    return {
        "memory_bytes": kernel.number(f"{own}/memory.current" if place.v2 else f"{own}/memory.usage_in_bytes"),
        "memory_limit_bytes": min(limits)[0] if limits else Missing("no memory limit"),
        "held_bytes": sum(held.values()) if held else UNREAD,
        "file_refault_bytes_total": kernel.pick(stat, *file_refaults, scale=PAGE_BYTES),
        "swap_bytes": kernel.number(f"{own}/memory.swap.current") if place.v2 else kernel.pick(stat, "total_swap"),
        "swap_in_bytes_total": kernel.pick(stat, refaults, scale=PAGE_BYTES) if known(swap_in) is None else swap_in,
        "swap_out_bytes_total": swapped_bytes(stat, SWAP_OUT),
        "oom_kills_total": kernel.pick(events, "oom_kill"),
    }


def _read_quota(place: _Place) -> dict[str, Reading]:
    """Throttling is counted in the cgroup that sets the tightest quota."""
    quotas = [(cores, folder) for folder in place.folders if (cores := known(_quota_cores(folder, place.v2)))]
    if not quotas:
        return {}
    cores, folder = min(quotas)
    stat = kernel.table(f"{folder}/cpu.stat", "nr_periods", "nr_throttled")
    return {
        "cpu_quota_cores": cores,
        "cpu_periods_total": kernel.pick(stat, "nr_periods"),
        "cpu_throttled_periods_total": kernel.pick(stat, "nr_throttled"),
    }


def _quota_cores(folder: str, v2: bool) -> Reading:
    names = ["cpu.max"] if v2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
    words = [word for name in names for word in kernel.read_or_empty(f"{folder}/{name}").split()]
    if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
        return int(words[0]) / int(words[1])
    return UNREAD


def _is_frozen(freezer: _Place | None, unified: _Place | None) -> bool:
    if freezer and kernel.read_or_empty(f"{freezer.folders[0]}/freezer.state").startswith("FROZEN"):
        return True
    return bool(unified and kernel.table(f"{unified.folders[0]}/cgroup.events", "frozen").get("frozen"))
