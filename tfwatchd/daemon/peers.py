"""Asks the kernel which user is at the other end of a TCP connection on loopback."""

import ipaddress
import socket
import struct

from tfwatchd.sources.linux import sockets

_NLM_F_REQUEST = 1
_ALL = 0xFFFFFFFF
# The layouts are those of sock_diag(7) and linux/inet_diag.h.
_ENDS = struct.Struct("!HH16s16s")  # its port, its peer's port, its address, its peer's address
_REQUEST = struct.Struct("=BB2xI36sIII")  # family, protocol, states, ends, interface, cookie in two halves
_ANSWER = struct.Struct("=4x4s56xII")  # ports, uid, inode


def uid_of(connection: socket.socket) -> int | None:
    """None for another host, and whenever the kernel does not say."""
    try:
        return _ask(connection)
    except (OSError, struct.error):
        return None


def _ask(connection: socket.socket) -> int | None:
    peer, peer_port = _end(connection.getpeername())
    own, own_port = _end(connection.getsockname())
    if not peer.is_loopback:
        return None
    family = socket.AF_INET if peer.version == 4 else socket.AF_INET6
    ends = _ENDS.pack(peer_port, own_port, peer.packed, own.packed)
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, _ALL, ends, 0, _ALL, _ALL)
    ports, uid, inode = _ANSWER.unpack_from(next(sockets.ask(request, _NLM_F_REQUEST), b""))
    # A socket that was closed has no inode, and can read as root's. For one that is gone, a listener may answer.
    is_the_peer = inode and ends.startswith(ports)
    return int(uid) if is_the_peer else None


def _end(name: tuple[str, int]) -> tuple[ipaddress.IPv4Address | ipaddress.IPv6Address, int]:
    """A server on [::] knows its IPv4 clients by mapped addresses."""
    address = ipaddress.ip_address(name[0])
    return getattr(address, "ipv4_mapped", None) or address, name[1]
