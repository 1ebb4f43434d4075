"""What the kernel has a thread wait for: the file and its mount, the socket, the lock and its holder, or the pipe."""

import ipaddress
import os
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from tfwatchd.core.frame import Wait
from tfwatchd.core.frame.stacks import Blocker
from tfwatchd.core.text import clean
from tfwatchd.sources.linux import kernel, mounts, processes, sockets
from tfwatchd.sources.linux.access import Access

# The numbers of system calls: those whose first argument is a descriptor, openat, and poll.
_CALLS = {
    "x86_64": ({0, 1, 17, 18, 19, 20, 42, 43, 44, 45, 46, 47, 72, 73, 74, 75, 288}, 257, {7, 271}),
    "aarch64": ({25, 32, 63, 64, 65, 66, 67, 68, 82, 83, 202, 203, 206, 207, 211, 212, 242}, 56, {73}),
}
_ON_DESCRIPTOR, _OPEN, _POLLS = _CALLS.get(os.uname().machine, (set(), -1, set()))
_LOCK_CHANNEL = re.compile(r"lock_inode_wait|flock|setlk|posix_lock")
_SOCKET_CHANNEL = re.compile(r"sk_wait|wait_woken|inet_|tcp_")
_FIFO_CHANNEL = re.compile(r"fifo_open|wait_for_partner")


class Blocked(NamedTuple):
    blocker: Blocker = Blocker.NOTHING
    words: str = ""  # they may hold the job's paths
    other_pid: int | None = None
    wait: Wait = Wait.UNKNOWN


def of(pid: int, tid: int, reads_memory: bool, access: Access) -> Blocked:
    """Its system call and its memory need the right to attach. Without that, the wait channel still tells much."""
    folder = f"/proc/{pid}/task/{tid}"
    stat = processes.live_thread(tid, folder)
    channel = kernel.read_or_empty(f"{folder}/wchan")
    wait = processes.wait_of(stat.state, channel) if stat else Wait.UNKNOWN
    if wait not in (Wait.LOCK, Wait.STORAGE) or "futex" in channel:
        return Blocked(wait=wait)
    call = access.system_call(folder)
    number, *arguments = [int(word, 0) for word in call[:3]] if len(call) > 3 else [-1, 0, 0]
    if processes.selects_nothing(folder, channel, access):
        return Blocked(wait=Wait.TIMER)
    target = _target(pid, number, arguments, reads_memory)
    blocked = Blocked()
    if "pipe_write" in channel or (number == -1 and "pipe_wait" in channel):
        blocked = _full_pipe(pid, target)
    elif _LOCK_CHANNEL.search(channel):
        blocked = _file_lock(pid, target)
    elif target.startswith("socket:") and (peer := _peer(pid, target)):
        blocked = Blocked(Blocker.SOCKET, f"waiting on a socket {peer}")
    elif not call and _SOCKET_CHANNEL.search(channel):
        blocked = Blocked(Blocker.SOCKET, "waiting on a socket")
    elif re.match("/(?!dev/)", target):
        mount = mounts.holding(target, mounts.read(f"/proc/{pid}"))
        where = f" on {mount.point} ({mount.kind})" if mount else ""
        blocked = Blocked(Blocker.FILE, clean(f"waiting for the file {target}{where}"))
    elif wait is Wait.STORAGE or _FIFO_CHANNEL.search(channel):
        blocked = Blocked(Blocker.FILE, "waiting for a file")
    return blocked._replace(wait=wait)


def _target(pid: int, number: int, arguments: list[int], reads_memory: bool) -> str:
    if number in _ON_DESCRIPTOR:
        return kernel.link(f"/proc/{pid}/fd/{arguments[0]}")
    if not reads_memory or not (number == _OPEN or (number in _POLLS and arguments[1] == 1)):
        return ""
    try:
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            data = os.pread(memory.fileno(), 1024, arguments[number == _OPEN])
    except (OSError, OverflowError):
        return ""
    if number == _OPEN:
        return os.path.join(kernel.link(f"/proc/{pid}/cwd"), os.fsdecode(data.partition(b"\0")[0]))
    return kernel.link(f"/proc/{pid}/fd/{int.from_bytes(data[:4], 'little')}")  # Python polls a socket with a timeout


def _peer(pid: int, target: str) -> str:
    """Empty unless it is a TCP socket: processes also talk to their workers through sockets."""
    for connection in sockets.connections(pid):
        if target == f"socket:[{connection.inode}]":
            host, port = connection.far.split(":")
            words = [int(host[at : at + 8], 16) for at in range(0, len(host), 8)]
            address = ipaddress.ip_address(struct.pack(f"={len(words)}I", *words))
            return f"to {address} port {int(port, 16)}" if int(port, 16) else "that listens"
    return ""


def _file_lock(pid: int, target: str) -> Blocked:
    # A line with an arrow is a process that waits for the lock with the same number.
    locks = kernel.read_or_empty("/proc/locks", to_the_end=True)
    holder = None
    if waiter := re.search(rf"(?m)^(?P<number>\d+): +-> (\w+ +){{3}}{pid} \w+:\w+:(?P<inode>\d+)", locks):
        holder = re.search(rf"(?m)^{waiter['number']}: +(\w+ +){{3}}(?P<pid>\d+) ", locks)
        target = target or _held_path(pid, int(waiter["inode"]))
    words = clean(f"waiting for a lock on {target or 'a file'}")
    return Blocked(Blocker.FILE_LOCK, words, int(holder["pid"]) if holder else None)


def _held_path(pid: int, inode: int) -> str:
    for fd, path in processes.targets(pid):
        if kernel.table(f"/proc/{pid}/fdinfo/{fd}", "ino:").get("ino:") == inode:
            return path
    return ""


def _full_pipe(pid: int, target: str) -> Blocked:
    outputs = {kernel.link(f"/proc/{pid}/fd/1"): "stdout", kernel.link(f"/proc/{pid}/fd/2"): "stderr"}
    pipes = [target] if target else [output for output in outputs if output.startswith("pipe:")]
    which = f"its {outputs[target]}, " if target and target in outputs else ""
    reader = min(_readers(pipes), key=lambda candidate: (candidate == pid, candidate), default=None)
    return Blocked(Blocker.FULL_PIPE, f"writing to {which}a full pipe", reader)


def _readers(pipes: list[str]) -> Iterator[int]:
    if not pipes:
        return
    for pid in processes.numbered("/proc"):
        for fd, target in processes.targets(pid):
            if target in pipes and not processes.writes_to(pid, fd):
                yield pid
