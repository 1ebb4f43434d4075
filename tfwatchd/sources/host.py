"""The host's memory, swap, faults, pressure and CPU."""

import time

import psutil

from tfwatchd.core.frame import HostReading
from tfwatchd.core.frame.missing import UNREAD, Missing, Reading
from tfwatchd.sources.linux import kernel
from tfwatchd.sources.linux.kernel import PAGE_BYTES

# zswap and pages of zeros are swap too, but counted apart.
SWAP_IN = ("pswpin", "zswpin", "swpin_zero")
SWAP_OUT = ("pswpout", "zswpout", "swpout_zero")
# Pages of files that were read again after being evicted. The second name is from before Linux 5.9.
REFAULTS = ("workingset_refault_file", "workingset_refault")
# Guest time is already part of user time.
_MODES = ("user", "nice", "system", "idle", "iowait", "irq", "softirq", "steal")


def swapped_bytes(counters: dict[str, int], names: tuple[str, ...]) -> Reading:
    if names[0] not in counters:
        return Missing(f"the kernel gives no {names[0]}")
    return sum(counters.get(name, 0) for name in names) * PAGE_BYTES


def read(proc: str = "/proc") -> HostReading:
    memory = psutil.virtual_memory()
    times = psutil.cpu_times()
    # Not psutil's swap figures: they assume 4 KiB pages, and are 0 when unreadable.
    counters = kernel.table(
        f"{proc}/vmstat", *SWAP_IN, *SWAP_OUT, "pgmajfault", "nr_written", "oom_kill", *REFAULTS, to_the_end=True
    )
    swap = kernel.table(f"{proc}/meminfo", "SwapTotal:", "SwapFree:")
    return HostReading(
        monotonic_seconds=time.monotonic(),
        cpu_count=psutil.cpu_count() or UNREAD,
        cpu_seconds_total={mode: getattr(times, mode) for mode in _MODES},
        memory_total_bytes=memory.total,
        memory_available_bytes=memory.available,
        swap_total_bytes=kernel.pick(swap, "SwapTotal:", scale=1024),
        swap_used_bytes=(swap["SwapTotal:"] - swap["SwapFree:"]) * 1024 if len(swap) == 2 else UNREAD,
        swap_in_bytes_total=swapped_bytes(counters, SWAP_IN),
        swap_out_bytes_total=swapped_bytes(counters, SWAP_OUT),
        major_faults_total=kernel.pick(counters, "pgmajfault"),
        written_back_bytes_total=kernel.pick(counters, "nr_written", scale=PAGE_BYTES),
        file_refault_bytes_total=kernel.pick(counters, *REFAULTS, scale=PAGE_BYTES),
        oom_kills_total=kernel.pick(counters, "oom_kill"),
        pressure_seconds_total=kernel.pressure(lambda resource: f"{proc}/pressure/{resource}"),
    )
