"""The real daemon's alerts, on their way to real and failing receivers."""

import json
import signal
import socket
import subprocess

import pytest

from tests.support.logs import INSTANT, Diverging
from tests.support.receiver import Receiver
from tests.support.rig import TFWATCHD, free_port, get


def second_receiver(rig):
    receiver = Receiver()
    rig.on_close(receiver.close)
    return receiver


def reload(rig, settings, says="reloaded"):
    before = rig.output().count(says)
    (rig.folder / "tfwatchd.toml").write_text(settings)
    rig.daemon.send_signal(signal.SIGHUP)
    rig.wait(lambda: rig.output().count(says) > before)


def test_debians_alertmanager_receives_groups_and_resolves_our_alerts(rig):
    grouped, port = second_receiver(rig), free_port()
    route = {"receiver": "chat", "group_by": ["alertname"], "group_wait": "3s", "group_interval": "1s"}
    config = {"route": route, "receivers": [{"name": "chat", "webhook_configs": [{"url": grouped.url}]}]}
    (rig.folder / "alertmanager.yml").write_text(json.dumps(config))
    runs = [Diverging(rig, name).diverges() for name in ("a", "b\n\udcff")]
    rig.start_daemon(INSTANT.format(f'[[receivers]]\nkind = "alertmanager"\nurl = "http://127.0.0.1:{port}"'))
    rig.wait(lambda: rig.metric("tfwatchd_receiver_waiting_alerts", receiver="alertmanager") == 2)
    flags = ["--config.file=alertmanager.yml", "--storage.path=data", f"--web.listen-address=127.0.0.1:{port}"]
    rig.spawn("alertmanager", ["prometheus-alertmanager", *flags, "--cluster.listen-address="])

    def last(status):
        return grouped.messages and [each["status"] for each in grouped.messages[-1]["alerts"]] == [status] * 2

    rig.wait(lambda: last("firing"), 60)
    assert grouped.messages[-1]["groupLabels"] == {"alertname": "LossNotFinite"}
    assert {each["labels"]["run"] for each in grouped.alerts} == {f"{rig.logs}/a", f"{rig.logs}/b\\n\\xff"}
    for run in runs:
        run.diverges(False)
    rig.wait(lambda: json.loads(get(f"http://127.0.0.1:{port}/api/v2/alerts")) == [])
    rig.wait(lambda: sum(each["status"] == "resolved" for each in grouped.alerts) == 2)


def test_a_silent_receiver_delays_neither_the_loop_nor_another_and_its_secret_shows_nowhere(rig):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        (rig.folder / "url").write_text(f"http://127.0.0.1:{silent.getsockname()[1]}/t0ps3cret\n")
        rig.start_daemon(INSTANT.format('[[receivers]]\nname = "pager"\nurl = { file = "url" }\ntimeout_seconds = 600'))
        run = Diverging(rig).diverges()
        rig.wait_for_alerts(1)
        run.diverges(False)
        rig.wait_for_alerts(2)
        assert rig.metric("tfwatchd_receiver_waiting_alerts", receiver="pager") == 1
    rig.wait(lambda: "Cannot reach pager (1 waiting)" in get(f"{rig.url}/", Accept="text/plain").decode())
    served = b"".join(get(rig.url + path) for path in ("/", "/metrics", "/api/v1/status", "/api/v1/incidents"))
    stored = b"".join(path.read_bytes() for path in (rig.folder / "state").rglob("*") if path.is_file())
    assert b"s3cret" not in served + stored + rig.output().encode()


def test_alerts_go_where_they_are_routed_unless_a_silence_holds(rig):
    ours, others = second_receiver(rig), second_receiver(rig)
    receivers = f"""
        [[receivers]]
        url = "{ours.url}"
        runs = "*/team/*"
        alerts = ["LossNotFinite"]
        [[receivers]]
        url = "{others.url}"
        users = ["nobody"]
    """
    (rig.logs / "team").mkdir()
    silence = '[[silences]]\nruns = "*/scratch"\nuntil = 2999-01-01\n[[silences]]\nruns = "*"\nuntil = 2001-01-01'
    rig.start_daemon(INSTANT.format(receivers + silence))
    for name in ("team/a", "team/scratch", "b"):
        Diverging(rig, name).diverges()
    rig.wait(lambda: len(rig.status()["alerts"]) == 3)
    rig.wait_for_alerts(2)
    rig.watch(0.5)
    assert [each["labels"]["run"] for each in ours.alerts] == [f"{rig.logs}/team/a"]
    assert sorted(each["labels"]["run"] for each in rig.receiver.alerts) == [f"{rig.logs}/b", f"{rig.logs}/team/a"]
    assert others.alerts == []


def test_a_silenced_alert_shows_and_is_sent_when_the_silence_goes(rig):
    rig.start_daemon(INSTANT.format('[[silences]]\nruns = "*/run"'))
    Diverging(rig).diverges()
    rig.wait(lambda: rig.metric("tfwatchd_alert_active"))
    rig.watch(0.5)
    assert rig.receiver.alerts == []
    reload(rig, INSTANT.format(""))
    rig.wait_for_alerts(1)


def test_bad_settings_leave_the_old_in_place_and_new_sources_repeat_no_alert(rig):
    rig.start_daemon(INSTANT.format(""))
    run = Diverging(rig).diverges()
    rig.wait_for_alerts(1)
    reload(rig, "intervall = 1", says="the old settings stay")
    assert rig.metric("tfwatchd_config_last_reload_successful") == 0
    assert "did you mean 'interval'" in rig.status()["reload_problem"]

    reload(rig, INSTANT.format("retire_seconds = 99"))
    rig.watch(1)
    assert rig.metric("tfwatchd_config_last_reload_successful") == 1
    run.diverges(False)
    rig.wait_for_alerts(2)
    assert len({each["annotations"]["incident"] for each in rig.receiver.alerts}) == 1


def test_a_heartbeat_is_sent(rig):
    beats = second_receiver(rig)
    beats.answers = [(204, {})] * 10_000
    rig.environment["BEAT"] = beats.url
    rig.start_daemon(INSTANT.format('heartbeat = { env = "BEAT" }\nheartbeat_seconds = 0.1'))
    rig.wait(
        lambda: (rig.metric("tfwatchd_receiver_messages_total", receiver="heartbeat", outcome="delivered") or 0) >= 3
    )
    assert {method for _, method, _ in beats.requests} == {"GET"}


@pytest.mark.parametrize(("answers", "status", "says"), [([], 0, "delivered (200)"), ([(403, {})], 1, "FAILED (403)")])
def test_test_alert_reports_what_the_receiver_answers(rig, answers, status, says):
    rig.receiver.answers = answers
    done = subprocess.run(
        [TFWATCHD, "test-alert", "--webhook", rig.receiver.url], capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stdout) == (status, f"webhook: {says}\n")
    assert [each[:2] for each in rig.receiver.story] == [("firing", "TestAlert"), ("resolved", "TestAlert")] * (
        not status
    )
