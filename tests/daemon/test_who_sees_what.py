"""The real server and journal in this process, with a story's incident. Other users ask over real sockets."""

import contextlib
import ctypes
import functools
import http.client
import os
import socket
from dataclasses import replace

import pytest

from tests.support.receiver import Receiver
from tests.support.story import Story
from tests.support.waiting import wait_for
from tfwatchd.core.frame import Owner
from tfwatchd.daemon import receivers
from tfwatchd.daemon.access import Access
from tfwatchd.daemon.journal import Journal, Tick
from tfwatchd.daemon.routes import Routes
from tfwatchd.daemon.server import Server
from tfwatchd.daemon.settings import Settings
from tfwatchd.daemon.values import Address
from tfwatchd.sources.jobs.identities import user_name

ROOT = 0
ADA = 61001
BOB = 61002
ME = os.geteuid()
PLACE = "secret_loss (secret_model.py:7)"
ERROR = "KeyError: 'secret_key'"
needs_root = pytest.mark.skipif(ME != ROOT, reason="only root can ask as another user")


@contextlib.contextmanager
def as_user(uid):
    """For this thread alone. A socket belongs to the user that its maker opens files as."""
    before = ctypes.CDLL(None).setfsuid(uid)
    try:
        yield
    finally:
        ctypes.CDLL(None).setfsuid(before)


@functools.cache
def hang_of(uid):
    return Story(job_fields=(("owner", Owner(user_name(uid))),)).trains(seconds=30).rests(seconds=45)


class Host:
    """One job hangs on it."""

    def __init__(self, folder, cleanup, owner=ADA, listen="127.0.0.1", **changes):
        self.receiver = Receiver()
        cleanup.callback(self.receiver.close)
        hooks = receivers.named([receivers.of_table({"url": self.receiver.url})])
        settings = Settings(listen=Address(listen, 0), state_dir=str(folder), receivers=hooks, group_seconds=0)
        settings = replace(settings, **changes)
        story = hang_of(owner)
        incident = story.told[0].incident
        self._server = Server(settings.listen, Access(settings))
        cleanup.callback(self._server.server_close)
        journal = Journal(settings, "")
        cleanup.callback(journal.close)
        details = {incident.id: f"Where: it is in {PLACE}. Its last error: {ERROR}"}
        journal.add(Tick(story.state, story.state, story.snapshot, [incident], settings, details))
        wait_for(lambda: journal.writer.history(1))
        journal.writer.settle()
        routes = Routes(settings, journal, self._server)
        routes.snapshot = story.snapshot
        self._server.routes = routes.table()
        self._query = f"?id={incident.id}"

    def get(self, path, uid, address="127.0.0.1", **headers):
        connection = http.client.HTTPConnection("localhost")
        with as_user(uid):
            connection.sock = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        connection.sock.connect((address, self._server.address.port))
        self._server.handle_request()
        with contextlib.closing(connection):
            connection.request("GET", path, headers=headers)
            return connection.getresponse().read().decode()

    def routes_that_show(self, text, uid):
        paths = [*self._server.routes, f"/api/v1/incidents{self._query}", f"/api/v1/timeline{self._query}"]
        return [path.partition("=")[0] for path in paths if text in self.get(path, uid, Accept="text/plain")]

    def shows(self, uid, **request):
        return parts_in(self.get("/api/v1/status", uid, **request))

    def sends(self):
        return parts_in(wait_for(lambda: self.receiver.alerts)[0]["annotations"]["evidence"])


def parts_in(text):
    assert "was the last logged" in text, "what anyone may know of the incident is missing"
    return [part for part in (PLACE, ERROR) if part in text]


@pytest.fixture
def host(tmp_path):
    with contextlib.ExitStack() as cleanup:
        yield lambda **options: Host(tmp_path, cleanup, **options)


@needs_root
def test_no_route_shows_a_jobs_detail_to_another_user(host):
    daemon = host()
    assert daemon.routes_that_show(PLACE, ADA) == ["/", "/api/v1/status", "/api/v1/incidents", "/api/v1/incidents?id"]
    assert daemon.routes_that_show("secret", BOB) == []


@needs_root
@pytest.mark.parametrize(
    ("listen", "address"),
    [
        ("127.0.0.1", "127.0.0.1"),
        ("127.0.0.1", "::ffff:127.0.0.1"),
        ("::1", "::1"),
        ("::ffff:127.0.0.1", "127.0.0.1"),  # as a server on [::] sees an IPv4 client
    ],
)
def test_the_kernel_tells_the_owner_and_root_from_other_users(host, listen, address):
    daemon = host(listen=listen)
    seen = {uid: daemon.shows(uid, address=address) for uid in (ADA, BOB, ROOT, 65534)}
    assert seen == {ADA: [PLACE, ERROR], BOB: [], ROOT: [PLACE, ERROR], 65534: []}


def test_a_proxy_or_a_foreign_page_does_not_ask_with_the_rights_of_its_user(host):
    daemon = host(owner=ME, external_url="https://gpus.example.org")
    assert daemon.shows(ME) == [PLACE, ERROR]
    assert daemon.shows(ME, Host="gpus.example.org") == []
    assert daemon.shows(ME, **{"X-Forwarded-For": "192.0.2.7"}) == []


def test_a_client_that_the_kernel_does_not_know_sees_no_detail(host, monkeypatch):
    daemon = host(owner=ME)
    for peer in (("192.0.2.7", 4000), ("127.0.0.1", 1)):
        monkeypatch.setattr(socket.socket, "getpeername", lambda _, peer=peer: peer)
        assert daemon.shows(ME) == []


@pytest.mark.parametrize(
    ("settings", "shown"),
    [
        ({}, []),
        ({"stacks": True}, [PLACE]),
        ({"error_lines": True}, [ERROR]),
        ({"stacks": True, "error_lines": True}, [PLACE, ERROR]),
    ],
)
def test_strangers_and_receivers_get_of_another_users_job_only_what_the_settings_allow(host, settings, shown):
    daemon = host(**settings)
    assert daemon.sends() == shown
    assert daemon.shows(ME, Via="1.1 proxy") == shown


def test_receivers_get_the_detail_of_the_senders_own_job(host):
    assert host(owner=ME).sends() == [PLACE, ERROR]
