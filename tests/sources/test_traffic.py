"""The kernel's counts, of real sockets on loopback."""

import contextlib
import os
import socket
from dataclasses import replace

import pytest

from tests.support.story import Story
from tests.support.waiting import wait_for
from tfwatchd.core.frame import Traffic
from tfwatchd.core.frame.missing import Missing
from tfwatchd.sources.jobs.traffic import Meter
from tfwatchd.sources.linux.sockets import Sockets

(JOB,) = Story().trains(seconds=3).snapshot.frame.jobs


@pytest.fixture(params=[("127.0.0.1", socket.AF_INET), ("::1", socket.AF_INET6)], ids=["ipv4", "ipv6"])
def connection(request, python):
    """A process with a socket called `own`, and that socket's peer."""
    host, family = request.param
    try:
        server = socket.create_server((host, 0), family=family)
    except OSError:
        pytest.skip("this host has no such loopback address")
    with server:
        process = python()
        process.run(f"import socket; own = socket.create_connection({server.getsockname()[:2]})")
        with server.accept()[0] as peer:
            yield process, peer


def meter_of(pid):
    meter = Meter()
    job = replace(JOB, pids=(pid,))
    later = replace(job, monotonic_seconds=job.monotonic_seconds + 1)
    first = meter.read(later, job, Sockets())
    return lambda: Traffic(*(now - then for now, then in zip(meter.read(later, job, Sockets()), first, strict=True)))


def test_send_and_recv_are_counted_and_bytes_that_the_job_has_not_read_are_not(connection):
    process, peer = connection
    read = meter_of(process.pid)
    process.run("own.sendall(bytes(300))")
    assert read() == Traffic(300, 300, 0)
    peer.sendall(bytes(1000))
    assert read() == Traffic(300, 300, 0)
    process.run("own.recv(40); own.sendall(bytes(2))")
    assert read() == Traffic(342, 300, 0)
    process.run("own.close()")
    assert read() == Traffic(342, 300, 0)


def test_a_peer_that_takes_queued_bytes_is_seen_while_the_job_sleeps(connection):
    process, peer = connection
    process.run("own.setblocking(False); own.send(bytes(1 << 26))")
    read = meter_of(process.pid)
    peer.setblocking(False)

    def takes_some():
        with contextlib.suppress(BlockingIOError):
            peer.recv(1 << 16)
        return read().queued_bytes_total

    wait_for(takes_some)
    assert read().one_way_bytes_total == 0


def test_a_job_that_computes_is_not_looked_at():
    job = replace(JOB, pids=(os.getpid(),))
    busy = replace(job, monotonic_seconds=job.monotonic_seconds + 1, cpu_seconds_total=job.cpu_seconds_total + 1)
    assert isinstance(Meter().read(busy, job, Sockets()), Missing)
