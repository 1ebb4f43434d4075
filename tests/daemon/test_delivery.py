import json
import time

import pytest
from tfwatchd.notify.sender import Sender

from tests.support.receiver import Receiver
from tests.support.rig import free_port
from tests.support.story import Story
from tests.support.waiting import wait_for
from tfwatchd.notify import sender, webhook


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(sender, "FIRST_RETRY_SECONDS", 0.02)


def deliver(url, *numbers):
    outgoing = Sender(url)
    for number in numbers:
        outgoing.send(str(number).encode())
    wait_for(lambda: outgoing.outcomes["delivered"] + outgoing.outcomes["dropped"] == len(numbers))
    outgoing.close(time.monotonic() + 5)
    return outgoing.outcomes


def test_the_body_is_alertmanagers_and_a_resolution_matches_its_alert():
    story = Story().trains(minutes=1).rests(minutes=1).trains(minutes=1)
    fired, resolved = (json.loads(webhook.body(told.incident, "http://gpu-07:9606")) for told in story.told)

    assert (fired["version"], fired["status"], resolved["status"]) == ("4", "firing", "resolved")
    assert fired["groupKey"] == resolved["groupKey"]
    (first,), (second,) = fired["alerts"], resolved["alerts"]
    assert first["labels"] == {
        "alertname": "TrainingStalled",
        "severity": "critical",
        "cause": "deadlock",
        "run": "/runs/resnet",
        "host": "gpu-07",
    }
    assert all(first["annotations"][name] for name in ("summary", "evidence", "advice"))
    assert (first["startsAt"], first["endsAt"]) == ("2027-01-15T08:01:30.000Z", "0001-01-01T00:00:00Z")
    assert second == first | {"status": "resolved", "endsAt": "2027-01-15T08:02:03.000Z"}


def test_failures_are_retried_and_order_is_kept(rig, caplog):
    rig.receiver.answers = [(500, {}), (503, {}), (200, {}), (429, {})]
    assert deliver(rig.receiver.url, 1, 2, 3) == {"delivered": 3, "retried": 3, "dropped": 0}
    assert rig.receiver.messages == [1, 2, 3]
    assert "it answered 500" in caplog.text
    assert "s3cret" not in caplog.text


def test_retry_after_is_honoured(rig):
    rig.receiver.answers = [(429, {"Retry-After": "1"})]
    deliver(rig.receiver.url, 1)
    (first, *_), (second, *_) = rig.receiver.requests
    assert second - first >= 1


@pytest.mark.parametrize("status", [302, 400, 404])
def test_a_refusal_or_a_redirect_is_a_counted_loss_and_holds_nothing_up(rig, status, caplog):
    rig.receiver.answers = [(status, {"Location": rig.receiver.url})]
    assert deliver(rig.receiver.url, 1, 2) == {"delivered": 1, "retried": 0, "dropped": 1}
    assert [method for _, method, _ in rig.receiver.requests] == ["POST", "POST"]
    assert f"it answered {status}" in caplog.text


def test_a_receiver_that_starts_late_gets_the_alert():
    port = free_port()
    outgoing = Sender(f"http://127.0.0.1:{port}/")
    outgoing.send(b"1")
    wait_for(lambda: outgoing.outcomes["retried"])
    receiver = Receiver(port)
    assert wait_for(lambda: receiver.messages) == [1]
    receiver.close()


def test_credentials_in_the_url_become_basic_auth(rig):
    deliver(rig.receiver.url.replace("//", "//user:p%40ss@"), 1)
    assert rig.receiver.requests[0][2]["Authorization"] == "Basic dXNlcjpwQHNz"
