"""Processes and threads, from /proc. Never `cmdline`, `environ` or `smaps`: they wait for the job's memory lock.

psutil reads some of those for the same figures, and has no wait channels or run queue times.
"""

import os
import re
import signal
import time
from collections.abc import Iterable, Iterator
from functools import lru_cache
from stat import S_IWUSR
from typing import NamedTuple

from tfwatchd.core.frame import JobReading, ThreadReading, Wait
from tfwatchd.core.frame.missing import Missing, Reading
from tfwatchd.sources.linux import kernel
from tfwatchd.sources.linux.access import Access

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
MAX_ANCESTORS = 100  # a pid that is reused during the walk can close a circle
_PF_KTHREAD = 0x200000
LOADER_NAME = "pt_data_worker"
# Names of wait channels differ between kernels, so they are matched by part.
_STORAGE_CHANNEL = re.compile(
    r"fuse|request_wait_answer|nfs|rpc_wait|folio_wait|io_schedule|ceph|lustre|ptlrpc|cl_sync_io|ldlm_|osc_"
)
# The numbers of read, and of the calls that select is made with.
READ, SELECTS = {"x86_64": ("0", ("23", "270")), "aarch64": ("63", ("72",))}.get(os.uname().machine, ("", ()))
# A driver's or a freezer's uninterruptible wait has nothing to do with storage.
_OTHER_UNINTERRUPTIBLE = re.compile(r"refrigerator|os_acquire|nv_|uvm_|vfork|kernel_clone|futex|nanosleep")
_PLAIN_CHANNEL = re.compile(r"futex|nanosleep|poll_schedule|ep_poll|do_select|do_sys_poll|pipe_read")
_WAIT_BY_STATE = {"R": Wait.RUNNING, "T": Wait.STOPPED, "t": Wait.TRACED}


class Stat(NamedTuple):
    pid: int
    name: str
    state: str
    parent: int
    threads: int
    start_ticks: int
    own_cpu_seconds: float
    children_cpu_seconds: float
    major_faults: int  # with those of reaped children
    wait_status: int
    in_foreground: bool = False  # of its terminal
    survives_sigterm: bool = True
    is_kernel_thread: bool = False

    @property
    def key(self) -> str:
        """A reused pid is another process."""
        return f"{self.pid}-{self.start_ticks}"

    @property
    def ended(self) -> bool:
        return self.state in "ZX" and self.threads <= 1

    @property
    def started_wall_time(self) -> float:
        return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + self.start_ticks / TICKS_PER_SECOND


def read_stat(pid: int) -> Stat | None:
    return _parse_stat(pid, kernel.read_or_empty(f"/proc/{pid}/stat"))


def read_stats(pids: Iterable[int]) -> list[Stat]:
    """Of those that exist."""
    return list(filter(None, map(read_stat, pids)))


def _parse_stat(pid: int, text: str) -> Stat | None:
    head, _, tail = text.rpartition(")")
    fields = ["", "", "", *tail.split()]  # numbered as in proc(5)
    if len(fields) <= 52:
        return None
    blocked_ignored_or_caught = int(fields[32]) | int(fields[33]) | int(fields[34])
    return Stat(
        pid=pid,
        name=head.partition("(")[2],
        state=fields[3],
        parent=int(fields[4]),
        threads=int(fields[20]),
        start_ticks=int(fields[22]),
        own_cpu_seconds=(int(fields[14]) + int(fields[15])) / TICKS_PER_SECOND,
        children_cpu_seconds=(int(fields[16]) + int(fields[17])) / TICKS_PER_SECOND,
        major_faults=int(fields[12]) + int(fields[13]),
        wait_status=int(fields[52]),
        in_foreground=fields[5] == fields[8],
        survives_sigterm=bool(blocked_ignored_or_caught >> (signal.SIGTERM - 1) & 1),
        is_kernel_thread=bool(int(fields[9]) & _PF_KTHREAD),
    )


def reread(process: Stat | JobReading) -> Stat | None:
    """None if the process is gone, even if another has its pid."""
    now = read_stat(process.pid)
    return now if now and now.key == process.key else None


def is_alive(process: Stat | JobReading) -> bool:
    now = reread(process)
    return now is not None and not now.ended


def ancestors(stat: Stat) -> Iterator[Stat]:
    """Its parent comes first."""
    for _ in range(MAX_ANCESTORS):
        if (parent := read_stat(stat.parent)) is None:
            return
        yield parent
        stat = parent


def is_python(pid: int) -> bool:
    return os.path.basename(kernel.link(f"/proc/{pid}/exe")).startswith(("python", "pypy"))


def inner_pid(pid: int) -> int:
    """As the process itself knows it."""
    match = re.search(r"\nNSpid:.*\t(\d+)", kernel.read_or_empty(f"/proc/{pid}/status"))
    return int(match[1]) if match else pid


def targets(pid: int) -> Iterator[tuple[int, str]]:
    """Its descriptors. readlink does not touch a file's own file system, as stat would."""
    for fd in numbered(f"/proc/{pid}/fd"):
        if target := kernel.link(f"/proc/{pid}/fd/{fd}"):
            yield fd, target


def writes_to(pid: int, fd: int) -> bool:
    """The mode of a descriptor's link is how it was opened."""
    try:
        return bool(os.lstat(f"/proc/{pid}/fd/{fd}").st_mode & S_IWUSR)
    except OSError:
        return False


def cpu_clock(pid: int) -> float | None:
    try:
        return time.clock_gettime(~pid << 3 | 2)  # as clock_getcpuclockid(3) makes it
    except OSError:
        return None


def cpu_seconds(stat: Stat) -> float:
    """`stat` counts in hundredths, too coarse for a job that mostly sleeps, so use the process's CPU clock."""
    return (cpu_clock(stat.pid) or stat.own_cpu_seconds) + stat.children_cpu_seconds


def total(stats: Iterable[Stat], file: str, *names: str, scale: int = 1) -> list[Reading]:
    """Each of `names` in /proc/PID/`file`, summed. Missing if the first process does not give it."""
    tables = [kernel.table(f"/proc/{stat.pid}/{file}", *names) for stat in stats]
    return [
        sum(table.get(name, 0) for table in tables) * scale if name in tables[0] else Missing(f"cannot read {file}")
        for name in names
    ]


def allowed_cpus(pid: int) -> set[int]:
    try:
        return os.sched_getaffinity(pid)
    except OSError:
        return set()


def numbered(folder: str) -> list[int]:
    try:
        return [int(name) for name in os.listdir(folder) if name.isdecimal()]
    except OSError as error:
        kernel.raise_if_ours(error)
        return []


def tids(stat: Stat) -> list[int]:
    return [stat.pid] if stat.threads == 1 else numbered(f"/proc/{stat.pid}/task")


class Threads:
    """Reads one job's threads. One that has not run since the last look still waits for the same thing."""

    def __init__(self) -> None:
        self._asleep: dict[tuple[int, str], ThreadReading] = {}  # by id and schedstat

    def read(self, threads: Iterable[tuple[int, int]], access: Access) -> tuple[ThreadReading, ...]:
        before = self._asleep
        self._asleep = {}
        found = []
        for pid, tid in threads:
            schedule = kernel.read_or_empty(f"/proc/{pid}/task/{tid}/schedstat")
            if schedule[:1] in ("", "0"):  # this kernel does not count
                found.append(_uncounted_thread(pid, tid))
            elif reading := before.get((tid, schedule)) or _counted_thread(pid, tid, schedule, access):
                found.append(reading)
                if reading.wait is not Wait.RUNNING:
                    self._asleep[tid, schedule] = reading
        return tuple(filter(None, found))


def _uncounted_thread(pid: int, tid: int) -> ThreadReading | None:
    folder = f"/proc/{pid}/task/{tid}"
    if (stat := live_thread(tid, folder)) is None:
        return None
    return ThreadReading(tid, pid, wait_of(stat.state, kernel.read_or_empty(f"{folder}/wchan")), stat.own_cpu_seconds)


def _counted_thread(pid: int, tid: int, schedule: str, access: Access) -> ThreadReading | None:
    folder = f"/proc/{pid}/task/{tid}"
    channel = kernel.read_or_empty(f"{folder}/wchan")
    if _PLAIN_CHANNEL.search(channel):  # most threads sleep in one of these, and then their state need not be read
        wait = wait_of("S", channel)
    elif stat := live_thread(tid, folder):
        wait = wait_of(stat.state, channel)
    else:
        return None
    if tid == pid and wait is Wait.LOCK and selects_nothing(folder, channel, access):
        wait = Wait.TIMER
    running, queued, *_ = schedule.split()
    return ThreadReading(tid, pid, wait, int(running) / 1e9, int(queued) / 1e9)


def live_thread(tid: int, folder: str) -> Stat | None:
    stat = _parse_stat(tid, kernel.read_or_empty(f"{folder}/stat"))
    return stat if stat and stat.state not in "ZX" else None


def selects_nothing(folder: str, channel: str, access: Access) -> bool:
    """That is how time.sleep waits before Python 3.11. Python's waits for descriptors use poll instead."""
    if not re.search("select|poll_schedule", channel):
        return False
    call = access.system_call(folder)
    return call[0] in SELECTS and call[1] == "0x0" if call[1:] else "select" in channel


@lru_cache(256)
def wait_of(state: str, channel: str) -> Wait:
    if state in _WAIT_BY_STATE:
        return _WAIT_BY_STATE[state]
    if _STORAGE_CHANNEL.search(channel):
        return Wait.STORAGE
    if state in "DI":  # Lustre waits as idle, so that it adds nothing to the load average
        return Wait.UNKNOWN if _OTHER_UNINTERRUPTIBLE.search(channel) else Wait.STORAGE
    if channel in ("", "0"):
        return Wait.UNKNOWN  # another user's process reads 0 rather than fail
    return Wait.TIMER if "nanosleep" in channel else Wait.LOCK
