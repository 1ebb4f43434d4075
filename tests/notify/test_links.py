"""A person gets a link only if a browser on another machine can open it. A program always gets it."""

import json
import os
from dataclasses import replace

import pytest

from tests.support.notices import notice
from tests.support.receiver import Receiver
from tests.support.story import Story
from tfwatchd.daemon import receivers
from tfwatchd.daemon.journal import Journal, Tick
from tfwatchd.daemon.settings import Settings
from tfwatchd.notify import kinds


@pytest.fixture
def server():
    receiver = Receiver()
    yield receiver
    receiver.close()


@pytest.mark.parametrize(
    ("listens_outside", "given", "link"),
    [
        (False, {}, ""),
        (True, {}, "http://daemon:9606/#incident="),
        (True, {"bearer_token": "t"}, ""),
        (True, {"bearer_token": "t", "basic_auth": "a:b"}, "http://daemon:9606/#incident="),
        (False, {"external_url": "https://lab.example.org/t", "bearer_token": "t"}, "https://lab.example.org/t/#inc"),
        (False, {"external_url": "http://localhost:8000"}, "http://localhost:8000/#incident="),
    ],
)
def test_who_gets_a_link(tmp_path, listens_outside, given, link):
    servers = {kind: Receiver() for kind in ("webhook", "slack", "pagerduty", "alertmanager")}
    tables = [{"kind": kind, "url": f"{server.url}?routing_key=key"} for kind, server in servers.items()]
    named = receivers.named(list(map(receivers.of_table, tables)))
    settings = Settings(state_dir=str(tmp_path), receivers=named, group_seconds=0, **given)
    story = Story().trains(minutes=2).rests(minutes=2)
    journal = Journal(settings, "http://daemon:9606")
    journal.listens_outside = listens_outside
    journal.add(Tick(story.state, story.state, story.snapshot, list(story.snapshot.incidents), settings, {}))
    journal.close()
    sent = {kind: json.dumps(server.messages) for kind, server in servers.items()}
    for server in servers.values():
        server.close()
    assert "/#incident=" in sent.pop("webhook")
    for text in sent.values():
        assert ("TrainingStalled" in text, link in text, "http" in text) == (True, True, bool(link))


def test_apprise_gets_no_private_link_and_reaches_loopback_without_the_proxy(server, monkeypatch):
    proxy = Receiver()
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.port}")
    receiver = receivers.of_table({"url": f"json://127.0.0.1:{server.port}/hook"})
    answer = kinds.send(receiver, [replace(notice(1), url="http://127.0.0.1:9606", is_url_private=True)])
    proxy.close()
    assert (answer.delivered, proxy.requests) == (True, [])
    assert server.messages[0]["message"].endswith("incident id-1")
