"""What becomes of stored alerts when the daemon starts, and when its receivers change."""

import contextlib
import sqlite3
from dataclasses import replace
from unittest import mock

import pytest

from tests.support.notices import notice
from tests.support.receiver import Receiver
from tests.support.waiting import wait_for
from tfwatchd.daemon.receivers import of_table
from tfwatchd.notify.outbox import Delivery
from tfwatchd.notify.router import Router
from tfwatchd.store import codec, database
from tfwatchd.store.writer import StateWriter

ALERT = notice(1)


@pytest.fixture
def server():
    with contextlib.closing(Receiver()) as started:
        yield started


def start(folder, receiver, stored_key):
    with contextlib.closing(database.open_to_write(str(folder))) as connection:
        database.apply(
            connection, {("outbox", f"{ALERT.id}/{stored_key}"): (stored_key, codec.encode(Delivery(ALERT)))}
        )
    writer = StateWriter(str(folder), 0)
    return writer, Router(writer, [receiver], mock.Mock(), lambda *_: False)


def stored_keys(writer):
    writer.settle()
    with contextlib.closing(sqlite3.connect(f"{writer.folder}/{database.NAME}")) as connection:
        return [key for (key,) in connection.execute("SELECT key FROM outbox")]


def test_an_alert_that_waited_in_format_1_is_delivered_and_moves_to_todays_key(tmp_path, server):
    receiver = of_table({"url": server.url, "severities": "critical"})
    writer, router = start(tmp_path, receiver, receiver.key_with_filter)
    wait_for(lambda: server.messages)
    router.close(0, 5)
    assert [alert["annotations"]["incident"] for alert in server.messages[0]["alerts"]] == [ALERT.id]
    assert stored_keys(writer) == [f"{ALERT.id}/{receiver.key}"]


def test_alerts_for_a_receiver_that_is_gone_at_the_start_are_dropped_with_a_warning(tmp_path, server, caplog):
    writer, router = start(tmp_path, of_table({"url": server.url}), "gone")
    router.close(0, 5)
    assert (stored_keys(writer), server.messages) == ([], [])
    assert "1 alerts were waiting for a receiver that the settings no longer have" in caplog.text


def test_a_reload_that_replaces_a_receiver_drops_its_stored_alerts(tmp_path, server):
    receiver = of_table({"url": server.url})
    writer, router = start(tmp_path, receiver, receiver.key)
    wait_for(lambda: router.report()[0].outcomes["delivered"])
    router.configure([replace(receiver, url=f"{server.url}/other")], (), 0)
    router.close(0, 5)
    assert stored_keys(writer) == []
