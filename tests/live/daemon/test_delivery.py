"""The real daemon's alerts, on their way to real and failing receivers."""

import json
import socket

from tests.support.logs import INSTANT, Diverging
from tests.support.receiver import Receiver
from tests.support.rig import free_port, get, patched

RETRIES_SOON = patched("t.notify.outbox.MAX_RETRY_SECONDS = 0.2")


def second_receiver(rig):
    receiver = Receiver()
    rig.on_close(receiver.close)
    return receiver


def test_debians_alertmanager_receives_groups_and_resolves_our_alerts(rig):
    grouped, port = second_receiver(rig), free_port()
    route = {"receiver": "chat", "group_by": ["alertname"], "group_wait": "1s", "group_interval": "1s"}
    config = {"route": route, "receivers": [{"name": "chat", "webhook_configs": [{"url": grouped.url}]}]}
    (rig.folder / "alertmanager.yml").write_text(json.dumps(config))
    runs = [Diverging(rig, name).diverges() for name in ("a", "b\n\udcff")]
    receiver = f'[[receivers]]\nkind = "alertmanager"\nurl = "http://127.0.0.1:{port}"'
    rig.start_daemon(INSTANT.format(receiver), program=RETRIES_SOON)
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


def test_alerts_go_where_they_are_routed_and_a_silenced_one_is_sent_when_its_silence_goes(rig):
    ours = second_receiver(rig)
    others = second_receiver(rig)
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
    for name in ("team/a", "team/scratch", "b"):
        Diverging(rig, name).diverges()
    rig.start_daemon(INSTANT.format(receivers + silence))
    rig.wait(lambda: len(rig.status()["alerts"]) == 3 and ours.alerts)
    rig.wait_for_alerts(2)
    rig.ticks(5)
    assert [alert["labels"]["run"] for alert in ours.alerts] == [f"{rig.logs}/team/a"]
    assert sorted(alert["labels"]["run"] for alert in rig.receiver.alerts) == [f"{rig.logs}/b", f"{rig.logs}/team/a"]
    assert others.alerts == []
    assert rig.metric("tfwatchd_alert_active", run=f"{rig.logs}/team/scratch") == 1

    rig.reload(INSTANT.format(receivers))
    assert rig.wait_for_alerts(3)["labels"]["run"] == f"{rig.logs}/team/scratch"


def test_bad_settings_leave_the_old_in_place_new_sources_repeat_no_alert_and_heartbeats_are_sent(rig):
    beats = second_receiver(rig)
    beats.answers = [(204, {})] * 10_000
    rig.environment["BEAT"] = beats.url
    run = Diverging(rig).diverges()
    rig.start_daemon(INSTANT.format('heartbeat = { env = "BEAT" }\nheartbeat_seconds = 0.1'))
    rig.wait_for_alerts(1)
    rig.reload("intervall = 1", says="the old settings stay")
    rig.wait(lambda: "did you mean 'interval'" in rig.status()["reload_problem"])
    rig.wait(lambda: rig.metric("tfwatchd_config_last_reload_successful") == 0)
    delivered = {"receiver": "heartbeat", "outcome": "delivered"}
    rig.wait(lambda: (rig.metric("tfwatchd_receiver_messages_total", **delivered) or 0) >= 3)
    assert {method for _, method, _ in beats.requests} == {"GET"}

    rig.reload(INSTANT.format("retire_seconds = 99"))
    rig.ticks(8)
    assert rig.metric("tfwatchd_config_last_reload_successful") == 1
    run.diverges(False)
    rig.wait_for_alerts(2)
    assert len({alert["annotations"]["incident"] for alert in rig.receiver.alerts}) == 1


def test_a_receiver_whose_filter_is_widened_keeps_what_it_is_owed(rig):
    def settings(alerts):
        return INSTANT.format(f"[[receivers]]\nurl = '{rig.receiver.url}/other'\nalerts = {alerts}")

    rig.receiver.answers = [(503, {})] * 1000
    rig.start_daemon(settings(["LossNotFinite"]), program=RETRIES_SOON)
    run = Diverging(rig).diverges()
    rig.wait(lambda: rig.metric("tfwatchd_receiver_waiting_alerts", receiver="webhook-2"))
    run.diverges(False)
    rig.wait(lambda: not rig.status()["alerts"])
    rig.reload(settings(["LossNotFinite", "TrainingDied"]))
    rig.ticks(5)
    rig.receiver.answers = []
    rig.wait_for_alerts(4)
    assert sorted(each["status"] for each in rig.receiver.alerts) == ["firing", "firing", "resolved", "resolved"]
