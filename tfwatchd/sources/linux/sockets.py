"""TCP sockets: where they lead, and their byte counts as `ss -ti` shows them, which /proc/PID/io leaves out."""

import socket
import struct
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from tfwatchd.core.frame.missing import Missing
from tfwatchd.sources.linux import kernel, processes

# See sock_diag(7).
_SOCK_DIAG = 4
_BY_FAMILY = 20
_DUMP_REQUEST = 0x301
_TCP_INFO = 2
_ESTABLISHED = 1
_FIN_WAIT1 = 4
_FIN_WAIT2 = 5
_CLOSE_WAIT = 8
_LISTEN = 10
_STATES = sum(1 << state for state in (_ESTABLISHED, _FIN_WAIT1, _FIN_WAIT2, _CLOSE_WAIT))
_HEADER = struct.Struct("=IHH8x")  # length, type, flags
_REQUEST = struct.Struct("=BBBxI48x")  # family, protocol, wanted attributes, states
_SOCKET = struct.Struct("=56xII4xI")  # bytes not read, bytes not acknowledged, inode
_ATTRIBUTE = struct.Struct("=HH")  # length, type
_COUNTS = struct.Struct("=120xQQ8xI")  # of tcp_info, from Linux 4.6: acknowledged, received, not sent
TIMEOUT_SECONDS = 1


class Counts(NamedTuple):
    written_bytes_total: int = 0  # by the process
    read_bytes_total: int = 0
    acknowledged_bytes_total: int = 0  # by its peer
    unsent_bytes: int = 0


class Connection(NamedTuple):
    """A row of /proc/net/tcp. Its addresses, ports and state are in hexadecimal."""

    near: str
    far: str
    state: str
    uid: str
    inode: str


def connections(pid: int) -> list[Connection]:
    """All of a process's network namespace."""
    lines = kernel.lines(f"/proc/{pid}/net/tcp") + kernel.lines(f"/proc/{pid}/net/tcp6")
    return [Connection(row[1], row[2], row[3], row[7], row[9]) for row in map(str.split, lines) if row[9:]]


def held_by(pid: int) -> set[str]:
    """Their inodes."""
    return {target[8:-1] for _, target in processes.targets(pid) if target.startswith("socket:[")}


def far_ends(pid: int) -> set[str]:
    """The inodes of the sockets that a process has TCP connections to. One on another host is empty."""
    if not (own := held_by(pid)):
        return set()
    rows = connections(pid)
    listening = {row.near[-4:] for row in rows if row.state == f"{_LISTEN:02X}"}
    # The last four bytes of the address and the port, since one end may see IPv4 mapped into IPv6.
    ends = {(row.near[-13:], row.far[-13:]): (row.inode, row.uid) for row in rows if row.state == f"{_ESTABLISHED:02X}"}
    found = set()
    for (near, far), (inode, uid) in ends.items():
        far_inode, far_uid = ends.get((far, near), ("", uid))
        # Anybody can connect to a job, and that must not excuse its hang.
        if inode in own and (far_uid == uid or near[-4:] not in listening):
            found.add(far_inode)
    return found - own


class Sockets:
    """Those of our own network namespace in one tick."""

    @cached_property
    def by_inode(self) -> Mapping[str, Counts] | Missing:
        try:
            return dict(_dump(socket.AF_INET)) | dict(_dump(socket.AF_INET6))
        except OSError as error:
            return Missing(f"the kernel does not list sockets: {error.strerror}")


def ask(request: bytes, flags: int) -> Iterator[bytes]:
    """The kernel's message on each socket that a request names. Raises OSError."""
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _SOCK_DIAG) as kernel:
        kernel.settimeout(TIMEOUT_SECONDS)
        kernel.connect((0, 0))  # so that only the kernel can answer
        kernel.send(_HEADER.pack(_HEADER.size + len(request), _BY_FAMILY, flags) + request)
        while True:
            for kind, message in _parts(kernel.recv(1 << 16), _HEADER):
                if kind != _BY_FAMILY:  # the end, or an error
                    return
                yield message


def _dump(family: int) -> Iterator[tuple[str, Counts]]:
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << (_TCP_INFO - 1), _STATES)
    for message in ask(request, _DUMP_REQUEST):
        unread, unacknowledged, inode = _SOCKET.unpack_from(message)
        info = dict(_parts(message[_SOCKET.size :], _ATTRIBUTE)).get(_TCP_INFO, b"")
        if len(info) >= _COUNTS.size:
            acknowledged, received, unsent = _COUNTS.unpack_from(info)
            yield str(inode), Counts(acknowledged + unacknowledged, received - unread, acknowledged, unsent)


def _parts(data: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    """Messages and their attributes both begin with a length and a type, and are padded to four bytes."""
    start = 0
    while start < len(data):
        length, kind, *_ = header.unpack_from(data, start)
        yield kind, data[start + header.size : start + length]
        start += (length + 3) & ~3
