"""Finds the socket on which a job's RAS listens, and asks it for the job's status."""

import os
import re
import socket
import time
from array import array
from functools import partial
from ipaddress import ip_address

from tfwatchd.core.frame import JobReading
from tfwatchd.sources.linux import kernel, owners, sockets
from tfwatchd.sources.linux.guarded import Attempts
from tfwatchd.sources.ras.answers import Unusable

DEFAULT_PORT = 28028
# RAS waits 2 s for a silent process, and up to 5 s more for those behind it.
REQUEST = b"TIMEOUT 2\nSET FORMAT json\nSTATUS\n"
DEADLINE_SECONDS = 10.0
# Each rank takes about 560 bytes in each of its communicators.
MAX_BYTES = 4 << 20
_LISTEN = "0A"
_attempts = Attempts(seconds=2)


def address_of(job: JobReading) -> tuple[str, int]:
    """One at which only the job can answer. A user's jobs may share a port, and the kernel then picks among them."""
    port = _port(job.pid)
    suffix = f":{port:04X}"
    rows = sockets.connections(os.getpid())
    listeners = {row.inode: row.near for row in rows if row.state == _LISTEN and row.near.endswith(suffix)}
    held = set[str]().union(*map(sockets.held_by, job.pids))
    if held.isdisjoint(listeners):
        raise Unusable(f"the job is not seen to listen on port {port} in tfwatchd's network namespace")
    if not held.issuperset(listeners):
        raise Unusable(f"another program listens on port {port} too; give each job its own NCCL_RAS_ADDR")
    words = array("I", bytes.fromhex(min(listeners.values()).removesuffix(suffix)))
    host = ip_address(array("I", map(socket.htonl, words)).tobytes())
    # Anybody may bind another host's address, and we would then call that host. Linux takes 0.0.0.0 for loopback.
    if not (host.is_loopback or host.is_unspecified):
        raise Unusable("it does not listen on loopback")
    return str(host), port


def _port(pid: int) -> int:
    read = partial(kernel.read_or_empty, f"/proc/{pid}/environ")
    variables = _attempts.run(pid, owners.of_process(pid), read)
    given = re.search(r"\0NCCL_RAS_ADDR=[^\0]{0,300}:([0-9]{1,5})\0", f"\0{variables}")
    return int(given[1]) if given else DEFAULT_PORT


def status(address: tuple[str, int]) -> bytes:
    """All that it sends until it closes. Raises OSError."""
    deadline = time.monotonic() + DEADLINE_SECONDS
    reply = bytearray()
    with socket.create_connection(address, DEADLINE_SECONDS) as server:
        server.sendall(REQUEST)
        while (seconds := deadline - time.monotonic()) > 0:
            server.settimeout(seconds)
            if not (chunk := server.recv(1 << 16)):
                return bytes(reply)
            reply += chunk
            if len(reply) > MAX_BYTES:
                raise Unusable(f"its answer is over {MAX_BYTES >> 20} MiB")
    raise TimeoutError("timed out")
