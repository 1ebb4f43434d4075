"""The exit status of a process that is not our child. No one way works on every kernel, so three are tried."""

import array
import contextlib
import errno
import fcntl
import os
import resource
import socket
import struct
from collections.abc import Sequence

from tfwatchd.core.frame.missing import Missing
from tfwatchd.sources.linux.processes import Stat

# The filter for so many fits in the 20 KiB that a socket has before Linux 6.8.
MAX_WATCHED = 600
# Descriptors that pidfds leave for logs, requests and children.
SPARE_DESCRIPTORS = 200
MIN_PIDFDS = 16

_NETLINK_CONNECTOR = 11
_CN_IDX_PROC = 1
_CN_VAL_PROC = 1
_NLMSG_DONE = 3
_PROC_CN_MCAST_LISTEN = 1
_PROC_CN_MCAST_IGNORE = 2
_PROC_EVENT_EXIT = 0x80000000
# Offsets in a message: a netlink header of 16 bytes and a connector header of 20 precede the event.
_WHAT = 36
_PID = 52
_EXIT_CODE = 60
_SO_ATTACH_FILTER = 26
_BPF_LOAD = 0x20
_BPF_JUMP_IF_EQUAL = 0x15
_BPF_RETURN = 0x06

_PIDFD_INFO_BYTES = 64
_PIDFD_INFO_EXIT = 8
_PIDFD_EXIT_CODE = 60
_PIDFD_GET_INFO = 3 << 30 | _PIDFD_INFO_BYTES << 16 | 0xFF << 8 | 11


class Connector:
    """The kernel's process connector. It needs the host's namespaces, and before Linux 6.6 CAP_NET_ADMIN."""

    def __init__(self) -> None:
        """Raises OSError."""
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK, _NETLINK_CONNECTOR)
        try:
            self.watch([])
            self._socket.bind((0, _CN_IDX_PROC))
            self._ask(_PROC_CN_MCAST_LISTEN)
        except OSError:
            self._socket.close()
            raise

    def _ask(self, operation: int) -> None:
        body = struct.pack("=IIIIHHI", _CN_IDX_PROC, _CN_VAL_PROC, 0, 0, 4, 0, operation)
        self._socket.send(struct.pack("=IHHII", 16 + len(body), _NLMSG_DONE, 0, 0, 0) + body)

    def watch(self, pids: list[int]) -> None:
        """Filter in the kernel: every fork and thread on the host would otherwise overflow the socket."""
        keep = (_BPF_RETURN, 0, 0, 0xFFFF)
        drop = (_BPF_RETURN, 0, 0, 0)
        program = [(_BPF_LOAD, 0, 0, _WHAT), (_BPF_JUMP_IF_EQUAL, 1, 0, socket.htonl(_PROC_EVENT_EXIT)), drop]
        # The old filter counts against the socket's memory until the new one is in, so a short one comes between.
        self._attach([*program, keep])
        program.append((_BPF_LOAD, 0, 0, _PID))
        for pid in pids:
            program += [(_BPF_JUMP_IF_EQUAL, 0, 1, socket.htonl(pid)), keep]
        self._attach([*program, drop])

    def _attach(self, program: list[tuple[int, int, int, int]]) -> None:
        code = array.array("B", b"".join(struct.pack("HBBI", *instruction) for instruction in program))
        self._socket.setsockopt(
            socket.SOL_SOCKET, _SO_ATTACH_FILTER, struct.pack("HP", len(program), code.buffer_info()[0])
        )

    def drain(self) -> dict[int, int]:
        statuses: dict[int, int] = {}
        while True:
            try:
                message, (sender, _) = self._socket.recvfrom(256)
            except OSError as error:
                if error.errno == errno.ENOBUFS:
                    continue
                return statuses
            if sender == 0:  # only the kernel's word counts
                pid, _, status = struct.unpack_from("=iiI", message, _PID)
                statuses[pid] = status

    def close(self) -> None:
        with self._socket, contextlib.suppress(OSError):
            self._ask(_PROC_CN_MCAST_IGNORE)


def pidfd_status(pidfd: int) -> int | None:
    """Linux 6.15 and later, once the parent has reaped the process."""
    info = bytearray(struct.pack("=Q", _PIDFD_INFO_EXIT).ljust(_PIDFD_INFO_BYTES, b"\0"))
    try:
        fcntl.ioctl(pidfd, _PIDFD_GET_INFO, info)
    except OSError:
        return None
    if not struct.unpack_from("=Q", info)[0] & _PIDFD_INFO_EXIT:
        return None
    return int(struct.unpack_from("=i", info, _PIDFD_EXIT_CODE)[0])


class Exits:
    def __init__(self) -> None:
        self._watched: set[int] = set()
        self._pidfds: dict[int, int] = {}
        self._heard: dict[int, int] = {}
        self._connector: Connector | None = None
        with contextlib.suppress(OSError):
            self._connector = Connector()

    def watch(self, pids: Sequence[int]) -> int:
        """Replaces the watched set, and says how many were left out. So those that matter most come first."""
        distinct = list(dict.fromkeys(pids))
        wanted = distinct[:MAX_WATCHED]
        if set(wanted) != self._watched:
            self._replace(wanted)
        return len(distinct) - len(wanted)

    def _replace(self, wanted: list[int]) -> None:
        self._drain()
        self._watched = set(wanted)
        self._heard = {pid: status for pid, status in self._heard.items() if pid in self._watched}
        room = max(MIN_PIDFDS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] - SPARE_DESCRIPTORS)
        first = set(wanted[:room])
        for pid in self._pidfds.keys() - first:
            os.close(self._pidfds.pop(pid))
        for pid in first - self._pidfds.keys():
            with contextlib.suppress(OSError, AttributeError):  # an old kernel, or a Python that was built on one
                self._pidfds[pid] = os.pidfd_open(pid)
        if self._connector:
            with contextlib.suppress(OSError):  # with no room for the filter, every exit on the host is heard
                self._connector.watch(wanted)

    def _drain(self) -> None:
        if self._connector:
            self._heard.update((pid, status) for pid, status in self._connector.drain().items() if pid in self._watched)

    def status(self, pid: int, zombie: Stat | None) -> int | Missing:
        self._drain()
        if pid in self._heard:
            return self._heard[pid]
        if pid in self._pidfds and (status := pidfd_status(self._pidfds[pid])) is not None:
            return status
        # Without ptrace access a zombie's status reads 0, so 0 proves nothing.
        if zombie and zombie.wait_status:
            return zombie.wait_status
        return Missing("this kernel gives no exit status without CAP_NET_ADMIN")

    def position(self, pid: int) -> int:
        """In the order of ending, which only the connector tells. One that it has not told of comes last."""
        return [*self._heard, pid].index(pid)

    def close(self) -> None:
        self.watch([])
        if self._connector:
            self._connector.close()
