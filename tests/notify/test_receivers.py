"""Each kind of receiver, against a stand-in that holds it to the service's limits."""

import contextlib
import html
import io
import json
import logging
import re
import socket
import sys
import threading
import time

import pytest
import requests

from tests.support.hosted import SECRET, URLS, Hosted, strings
from tests.support.notices import notice
from tests.support.story import Story
from tfwatchd.core.text import clean
from tfwatchd.daemon.receivers import of_table
from tfwatchd.notify import command, kinds, relay_child, webhook
from tfwatchd.notify import notice as notices

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:apprise")

NASTY = clean(
    '/runs/"q"\n<!channel> @channel @everyone <@U1> <at id=all>x</at> [a](http://b) *b* & \udcff \u8bad\u7ec3'
)


@pytest.fixture
def hosted(hosted_for_a_child, monkeypatch):
    """Apprise takes a second to load, so here the child's code runs in this process."""

    def run_here(arguments, request, seconds, environment):
        with monkeypatch.context() as patch, contextlib.redirect_stdout(io.StringIO()) as output:
            patch.setattr(sys, "stdin", io.StringIO(request))
            # The child changes these two, and counts on its exit to undo that.
            patch.setattr(requests.Session, "send", requests.Session.send)
            patch.setattr(logging.getLogger("apprise"), "handlers", [])
            relay_child.main()
        return 0, output.getvalue()

    monkeypatch.setattr(command, "run", run_here)
    return hosted_for_a_child


@pytest.fixture
def hosted_for_a_child(tmp_path, monkeypatch):
    hosted = Hosted(tmp_path)
    for name, value in hosted.environment.items():
        monkeypatch.setenv(name, value)
    yield hosted
    hosted.close()


def send(url, *batch, **settings):
    return kinds.send(of_table({"url": url, **settings}), batch or [notice()])


def test_the_default_body_is_alertmanagers_and_a_resolution_matches_its_alert():
    story = Story().trains(minutes=1).rests(minutes=1).trains(minutes=1)
    fired, resolved = (webhook.body([notices.of(told.incident, "http://gpu-07:9606")]) for told in story.told)

    assert (fired["version"], fired["status"], resolved["status"]) == ("4", "firing", "resolved")
    assert fired["groupKey"] == resolved["groupKey"]
    (first,), (second,) = fired["alerts"], resolved["alerts"]
    assert first["labels"] == notice(run="/runs/resnet", cause="deadlock").labels
    assert all(first["annotations"][name] for name in ("summary", "evidence", "advice"))
    assert (first["startsAt"], first["endsAt"]) == ("2027-01-15T08:01:33.000Z", "0001-01-01T00:00:00Z")
    assert second["annotations"].pop("resolution") == "recovered"
    assert second == first | {"status": "resolved", "endsAt": "2027-01-15T08:02:03.000Z"}


@pytest.mark.parametrize("service", URLS)
def test_a_service_is_known_by_its_url_and_users_text_stays_text(hosted, service):
    answer = send(URLS[service], notice(run=NASTY))
    assert answer.delivered, answer
    text = "\n".join(strings(hosted.messages))
    if service != "pagerduty":  # which renders nothing
        assert not re.search(r"<!channel>|<@U1>|<at " + r"|@channel|@everyone" * (service != "slack"), text)
    if service in ("discord", "teams"):
        assert "[a](http://b)" not in text
    shown = html.unescape(text.replace("\u200b", ""))
    assert (re.sub(r"\\(\W|_)", r"\1", shown) if service in ("discord", "teams") else shown).count(NASTY) >= 1
    assert "Restore the mount" in shown


def test_a_message_is_sent_by_apprise_in_a_real_child(hosted_for_a_child):
    answer = send(URLS["wecom"], notice(run="/runs/\u8bad\u7ec3"))
    assert answer.delivered, answer
    assert "/runs/\u8bad\u7ec3" in "".join(strings(hosted_for_a_child.messages))


@pytest.mark.parametrize("service", URLS)
def test_a_hundred_long_paths_fit_one_message_and_keep_its_advice(hosted, service):
    answer = send(URLS[service], *(notice(number, run="/&" + "\u8bad<" * 255) for number in range(100)))
    assert answer.delivered, answer
    assert "Restore the mount" in "".join(strings(hosted.messages))


@pytest.mark.parametrize(
    ("service", "reply", "retry_after"),
    [
        ("feishu", (200, {"code": 19024, "msg": "Key Words Not Found"}, {}), None),
        ("feishu", (200, {"code": 11232, "msg": "frequency limited"}, {}), 60),
        ("dingtalk", (200, {"errcode": 310000, "errmsg": "keywords not in content"}, {}), None),
        ("dingtalk", (200, {"errcode": 130101, "errmsg": "send too fast"}, {}), 600),
        ("dingtalk", (200, {"errcode": 410100, "errmsg": "sending too fast"}, {}), 600),
        ("wecom", (200, {"errcode": 93000, "errmsg": f"invalid webhook url {SECRET}"}, {}), None),
        ("wecom", (200, {"errcode": 45009, "errmsg": "api freq out of limit"}, {}), 60),
        ("slack", (429, "rate_limited", {"Retry-After": 7}), 7),
        ("slack", (404, f"no_service at {URLS['slack']}", {}), None),
        ("slack", (302, "", {"Location": URLS["slack"]}), None),
        ("teams", (307, "", {"Location": URLS["teams"]}), None),
        ("pagerduty", (400, {"errors": [f"bad key {SECRET}"]}, {}), None),
        ("pagerduty", (503, "", {}), 0),
    ],
)
def test_an_error_is_no_delivery_even_inside_a_200_and_shows_no_secret(hosted, service, reply, retry_after):
    hosted.answers = [reply]
    answer = send(URLS[service])
    assert (answer.delivered, answer.retry, hosted.messages) == (False, retry_after is not None, [])
    assert answer.retry_after_seconds == (retry_after or 0)
    assert answer.text.startswith(str(reply[0]))
    assert SECRET not in answer.text


@pytest.mark.parametrize("service", ["slack", "discord"])
def test_a_certificate_that_nobody_vouches_for_is_refused(hosted, monkeypatch, service):
    monkeypatch.delenv("SSL_CERT_FILE")
    monkeypatch.delenv("REQUESTS_CA_BUNDLE")
    answer = send(URLS[service])
    assert (answer.delivered, answer.retry, hosted.messages) == (False, True, [])
    assert "certificate" in answer.text.lower()
    assert SECRET not in answer.text


def test_another_webhook_may_answer_with_any_code(hosted):
    hosted.answers = [(200, {"code": 1, "msg": "ok"}, {})]
    assert send(URLS["slack"], kind="webhook").delivered


@pytest.mark.parametrize("start", ["discord.com/api", "ptb.discord.com/api", "canary.discord.com/api/v10"])
def test_each_of_discords_urls_keeps_its_thread(hosted, start):
    assert send(URLS["discord"].replace("discord.com/api", start) + "?thread_id=77").delivered
    assert "thread_id=77" in hosted.paths[0]


def test_telegram_keeps_its_thread(hosted):
    assert send(URLS["telegram"] + "&message_thread_id=77").delivered
    assert hosted.messages[0]["message_thread_id"] == 77


@pytest.mark.parametrize(
    ("start", "delivered"), [(b"HTTP", False), (b"HTTP/1.1 200 OK\r\nContent-Length: 4000\r\n\r\n", True)]
)
def test_a_reply_that_trickles_is_cut_off_at_the_timeout(start, delivered):
    sent = []

    def trickle():
        with server.accept()[0] as client, contextlib.suppress(OSError):
            client.sendall(start)
            while len(sent) < 300:
                sent.append(client.send(b"x"))
                time.sleep(0.1)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=trickle, daemon=True).start()
        answer = send(f"http://127.0.0.1:{server.getsockname()[1]}/", timeout_seconds=1)
    assert (answer.delivered, answer.retry) == (delivered, not delivered)
    assert len(sent) < 300


def test_a_page_is_resolved_by_its_key(hosted):
    send(URLS["pagerduty"])
    send(URLS["pagerduty"], notice(ended=1060))
    assert [(each["event_action"], each["dedup_key"]) for each in hosted.messages] == [
        ("trigger", "id-1"),
        ("resolve", "id-1"),
    ]


def test_credentials_become_an_authorization_header(rig):
    send(rig.receiver.url.replace("//", "//user:p%40ss@"))
    send(rig.receiver.url, token="abc")
    assert [headers["Authorization"] for *_, headers in rig.receiver.requests] == ["Basic dXNlcjpwQHNz", "Bearer abc"]


def run(code, **settings):
    return kinds.send(of_table({"command": [sys.executable, "-c", code], **settings}), [notice(run="/a b; $(c)")])


def test_a_command_gets_the_alert_on_its_input_and_none_of_our_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("TFWATCHD_WEBHOOK", SECRET)
    assert run(f"import os; open({str(tmp_path / 'got')!r}, 'w').write(input() + '\\n' + str(os.environ))").delivered
    alert, environment = (tmp_path / "got").read_text().splitlines()
    assert json.loads(alert)["labels"]["run"] == "/a b; $(c)"
    assert SECRET not in environment


def test_a_command_is_run_again_only_if_it_asks_and_is_killed_in_time():
    assert run("print('no such job'); exit(1)")[:3] == ("exit status 1: no such job", False, False)
    assert run("exit(75)").retry
    started = time.monotonic()
    assert run("while True: print('x' * 999)", timeout_seconds=0.5)[:3] == ("it was killed after 0.5 s", False, False)
    assert time.monotonic() - started < 30
