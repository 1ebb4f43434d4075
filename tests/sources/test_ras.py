"""The RAS source against a simulated server. This process stands for the job, and holds its socket."""

import os
import socket
import time
from dataclasses import replace

import pytest

from tests.support.ras import HERE, THERE, Server, communicator, document, missing, rank
from tests.support.waiting import wait_for
from tfwatchd.core.frame import JobReading
from tfwatchd.core.frame.missing import Missing
from tfwatchd.core.frame.ras import Lag, Laggard
from tfwatchd.sources.linux import sockets
from tfwatchd.sources.ras import client, source

OWN = rank(os.getpid(), HERE, AllReduce=8)
BEHIND = [communicator(OWN, rank(7, AllReduce=7))]
FOUND = Lag(Laggard(1, 2, THERE, 7, 7), 1)
BAD = Missing("its answer is not as NCCL writes it")


def job_of(*pids):
    return JobReading("job", pids[0], "python", 0, 0, (), (), pids, (), 0, 0)


JOB = job_of(os.getpid())


@pytest.fixture
def server(monkeypatch):
    server = Server(lambda: BEHIND)
    monkeypatch.setattr(client, "DEFAULT_PORT", server.port)
    yield server
    server.close()


def lag(server, *communicators):
    server.communicators = lambda: list(communicators)
    return source.read(JOB).lag


def test_the_rank_with_fewer_collectives_is_behind(server):
    assert lag(server, *BEHIND) == FOUND
    assert lag(server, communicator(OWN, rank(7, AllReduce=8))) == Lag()


def test_a_rank_that_waits_elsewhere_is_not_blamed_and_the_largest_communicator_gives_the_number(server):
    world = communicator(rank(os.getpid(), HERE), rank(5), rank(6), rank(7))
    tensors = communicator(rank(6, AllGather=4), rank(7, AllGather=3))
    replicas = communicator(OWN, rank(6, AllReduce=7))
    assert lag(server, tensors, world, replicas) == Lag(Laggard(3, 4, THERE, 7, 3), 1)


def test_the_same_pid_on_another_host_is_another_process(server):
    found = lag(server, communicator(OWN, rank(os.getpid(), AllReduce=7), rank(9, AllReduce=7)))
    assert found == Lag(Laggard(1, 3, THERE, os.getpid(), 7), 2)


@pytest.mark.parametrize("version", [(2, 28, 7), (2, 29, 2)])
@pytest.mark.parametrize("dead", [False, True])
def test_a_rank_that_is_gone_comes_before_one_that_is_behind(server, version, dead):
    server.version = version
    found = lag(server, communicator(OWN, rank(7), missing(8, unresponsive=False), missing(9, dead=dead)))
    assert (found, found.first.is_dead) == (Lag(Laggard(3, 4, THERE, 9, None), 1), dead)


def test_an_older_nccl_is_said_to_be_too_old(server):
    server.version = (2, 27, 5)
    assert lag(server, *BEHIND) == Missing("that needs NCCL 2.28.7 or later")


def test_an_answer_without_the_jobs_pids_is_not_believed(server):
    assert lag(server, communicator(rank(6, AllReduce=8), rank(7))) == Missing("its answer is about another job")


@pytest.mark.parametrize(
    "changes",
    [
        *({"host": host} for host in ("<b>x", "a\x1b[2J", "a\n", "@here", "fe80::1%`x`", "x" * 99, "", "\ud800", 5)),
        *({"pid": pid} for pid in ("7", 7.0, True, None, [7], 10**400, -2)),
        *({"rank": number} for number in (float("nan"), 1 << 63)),
        *({"collective_counts": counts} for counts in ([1], None, {"AllReduce": "7"}, {"AllReduce": float("inf")})),
    ],
    ids=lambda changes: ascii(changes)[:40],
)
def test_a_rank_that_nccl_would_not_write_spoils_the_answer(server, changes):
    assert lag(server, communicator(OWN, rank(7) | changes)) == BAD


@pytest.mark.parametrize(
    "reply",
    [
        *(b"", b"null", b"[]", b"\xff\xfe\x00", b"HTTP/1.1 400 Bad Request\r\n", b"[" * 500_000, b"9" * 500_000),
        *(b'{"communicators": 3}', b'{"communicators": ["x"]}', b'{"communicators": [{"size": 2}]}'),
        document(BEHIND)[:-40],
    ],
    ids=lambda reply: ascii(reply[:30]),
)
def test_what_is_no_status_is_missing(server, reply):
    server.misbehaves = lambda peer: peer.sendall(reply)
    assert source.read(JOB).lag == BAD


def floods(peer):
    while True:
        peer.sendall(b" " * 65536)


def trickles(peer):
    while True:
        peer.sendall(b" ")
        time.sleep(0.01)


def test_an_endless_answer_is_cut_off(server):
    server.misbehaves = floods
    assert source.read(JOB).lag == Missing("its answer is over 4 MiB")


@pytest.mark.parametrize("misbehaves", [trickles, lambda peer: peer.recv(1)], ids=["trickles", "is silent"])
def test_the_deadline_is_for_the_whole_answer(server, monkeypatch, misbehaves):
    monkeypatch.setattr(client, "DEADLINE_SECONDS", 0.2)
    server.misbehaves = misbehaves
    assert source.read(JOB).lag == Missing("timed out")


def test_a_socket_that_the_job_does_not_hold_is_never_called(server, python):
    for job in (python(), python(NCCL_RAS_ADDR=f"localhost:{server.port}")):
        assert f"not seen to listen on port {server.port}" in source.read(job_of(job.pid)).lag.reason
    assert server.clients == 0


def test_a_port_that_the_job_shares_with_another_is_never_called(server, python):
    job = python()
    job.run(f"import socket; own = socket.create_server(('127.0.0.1', {server.port}), reuse_port=True)")
    assert "give each job its own NCCL_RAS_ADDR" in source.read(job_of(job.pid)).lag.reason
    assert server.clients == 0


def test_only_the_port_is_taken_from_the_jobs_variable(server, python):
    moved = Server(lambda: BEHIND)
    lead = python(NCCL_RAS_ADDR=f"[no host]:{moved.port}")
    assert (source.read(job_of(lead.pid, os.getpid())).lag, server.clients) == (FOUND, 0)
    moved.close()


@pytest.mark.parametrize(
    ("host", "family", "is_called"),
    [
        ("127.0.0.1", socket.AF_INET, True),
        ("0.0.0.0", socket.AF_INET, True),
        ("::1", socket.AF_INET6, True),
        ("192.0.2.1", socket.AF_INET, False),
        ("2001:db8::1", socket.AF_INET6, False),
    ],
)
def test_only_an_address_that_leads_to_loopback_is_chosen(server, monkeypatch, host, family, is_called):
    """The kernel's table is made up, and nothing is called."""
    words = memoryview(socket.inet_pton(family, host)).cast("I")
    near = "".join(f"{word:08X}" for word in words) + f":{server.port:04X}"
    row = sockets.Connection(near, "", "0A", "0", str(os.fstat(server.listener.fileno()).st_ino))
    monkeypatch.setattr(sockets, "connections", lambda _: [row])
    if is_called:
        assert client.address_of(JOB) == (host, server.port)
    else:
        with pytest.raises(client.Unusable, match="does not listen on loopback"):
            client.address_of(JOB)


def test_a_later_tick_brings_the_answer_and_a_job_that_gives_none_is_no_blindness(server):
    ras = source.Ras(is_on=True)
    for job, expected in ((JOB, Lag), (replace(JOB, pids=()), Missing)):
        ras.ask(job)
        (answer,) = wait_for(ras.take, 30, str)
        assert (answer.job_key, type(answer.lag), ras.health().problem) == ("job", expected, "")
    ras.close()
