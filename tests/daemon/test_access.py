"""TLS, credentials, the Host header, and clients that misbehave."""

import base64
import http.client
import socket
import time

import pytest

from tests.support.certificates import certify
from tests.support.commands import tfwatchd
from tfwatchd.daemon import server
from tfwatchd.daemon.access import Access
from tfwatchd.daemon.replies import Reply
from tfwatchd.daemon.settings import Settings
from tfwatchd.daemon.values import Address


@pytest.fixture
def listening(rig):
    def start(**settings):
        started = server.Server(Address("127.0.0.1", 0), Access(Settings(**settings)))
        started.serve(dict.fromkeys(["/metrics", "/healthz"], lambda _: Reply(b"ok")))
        rig.on_close(started.server_close)
        return started.address

    return start


def status(address, path="/metrics", context=None, **headers):
    options = {"timeout": 5} | ({"context": context} if context else {})
    connection = (http.client.HTTPSConnection if context else http.client.HTTPConnection)(*address, **options)
    try:
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status
    finally:
        connection.close()


def test_on_loopback_a_foreign_host_header_is_refused(listening):
    address = listening(external_url="https://lab.example.org/tfwatchd")
    ours = ["localhost:8080", "LOCALHOST", "127.0.0.1:9606", "[::1]:9606", "lab.example.org"]
    foreign = ["evil.example", "localhost.evil.example", "evil.example@localhost", "192.0.2.1", "[", ""]
    assert [status(address, Host=host) for host in ours + foreign] == [200] * len(ours) + [403] * len(foreign)


def test_only_probes_get_in_without_credentials(listening):
    address, basic = (
        listening(bearer_token="t0ken", basic_auth="ada:p:\u00e9"),
        base64.b64encode("ada:p:\u00e9".encode()),
    )
    given = ["Bearer t0ken", "bearer t0ken", b"Basic " + basic, "Bearer t0ke", "Bearer \u00e9", "Basic t0ken", ""]
    assert [status(address, Authorization=each) for each in given] == [200] * 3 + [401] * 4
    assert (status(address), status(address, "/nowhere"), status(address, "/healthz")) == (401, 401, 200)


def test_a_renewed_certificate_is_taken_up_and_a_bad_one_is_not(listening, tmp_path):
    settings, first = certify(tmp_path)
    address = listening(**settings)
    assert status(address, context=first) == 200
    second = certify(tmp_path)[1]
    assert status(address, context=second) == 200
    (tmp_path / "cert.pem").write_text("half")
    assert status(address, context=second) == 200


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
def test_idle_clients_cannot_shut_a_scrape_out(listening, tmp_path, tls):
    settings, context = certify(tmp_path) if tls else ({}, None)
    address = listening(**settings)
    idle = [socket.create_connection(address, 5) for _ in range(3 * server.MAX_CONNECTIONS)]
    assert status(address, context=context) == 200
    assert idle[0].recv(1) == b""
    for each in idle:
        each.close()


def test_a_client_that_drips_is_dropped_and_a_huge_request_refused(listening, monkeypatch):
    address = listening()
    assert status(address, Cookie="x" * 33_000) == 431
    monkeypatch.setattr(server, "CLIENT_SECONDS", 0.3)
    with socket.create_connection(address, 5) as client, pytest.raises(ConnectionError):
        for _ in range(200):
            client.sendall(b"G")
            time.sleep(0.05)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ('tls_cert = "a"', "tls_cert and tls_key go together"),
        ('tls_cert = "a"\ntls_key = "b"', "No such file"),
        ('tls_cert = "t.toml"\ntls_key = "t.toml"', "are not a PEM certificate"),
        ('basic_auth = "s3cret"', "expected USER:PASSWORD"),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, text, says):
    (tmp_path / "t.toml").write_text(text)
    exit_status, _, errors = tfwatchd("check-config", "--config", tmp_path / "t.toml")
    assert (exit_status, errors.count("\n"), "s3cret" in errors) == (2, 1, False)
    assert says in errors
