"""The daemon as a process: under systemd, on its port, and without root."""

import json
import os
import shutil
import signal
import socket
import urllib.error
import urllib.parse
import urllib.request

import pytest

from tests.support.logs import AWKWARD, AWKWARD_SHOWN, INSTANT
from tests.support.records import append, scalars
from tests.support.rig import BRISK, TFWATCHD, get


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_it_tells_systemd_how_it_is_logs_for_the_journal_and_stops_cleanly(rig, number):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0tfwatchd-test-{os.getpid()}")
        systemd.settimeout(30)
        (log := rig.folder / "daemon.log").touch()
        rig.environment["NOTIFY_SOCKET"] = f"@tfwatchd-test-{os.getpid()}"
        rig.environment["JOURNAL_STREAM"] = f"{log.stat().st_dev}:{log.stat().st_ino}"
        rig.start_daemon(BRISK)
        assert [systemd.recv(99), systemd.recv(99)] == [b"READY=1", b"WATCHDOG=1"]
        rig.daemon.send_signal(number)
        assert rig.daemon.wait(10) == 0
        assert next(each for each in iter(lambda: systemd.recv(99), None) if each != b"WATCHDOG=1") == b"STOPPING=1"
    assert all(line[:3] in ("<4>", "<6>") for line in rig.output().splitlines())
    assert "s3cret" not in rig.output()


def test_the_server_is_read_only_a_silent_client_blocks_nobody_and_a_second_daemon_is_refused(rig):
    rig.environment["TFWATCHD_STATE_DIR"] = str(state := rig.folder / "state")
    rig.start_daemon()
    with socket.create_connection(("127.0.0.1", urllib.parse.urlsplit(rig.url).port)):
        assert get(f"{rig.url}/healthz") == get(f"{rig.url}/readyz?x=1") == b"ok\n"
    for path, data, code in (("/nope", None, 404), ("/metrics", b"", 405)):
        with pytest.raises(urllib.error.HTTPError) as raised:
            urllib.request.urlopen(rig.url + path, data)
        assert raised.value.code == code

    second = rig.tfwatchd("run", rig.logs, "--listen", "127.0.0.1:0")
    assert (second.returncode, second.stderr.count("\n")) == (1, 1)
    assert f"another tfwatchd uses the state directory {state}" in second.stderr


def test_awkward_names_stay_text_a_damaged_file_costs_only_its_damage_and_a_copied_run_raises_nothing(rig):
    odd_tags = {"loss\n\x1b": float("inf"), "mine": 3}
    append(rig.logs / AWKWARD, scalars(1, loss=1), b"garbage" * 9, scalars(2, **odd_tags))
    rig.start_daemon(INSTANT.format("scalars = ['mi*']"))

    assert rig.wait(lambda: rig.metric("tfwatchd_run_scalar", run=f"{rig.logs}/{AWKWARD_SHOWN}", tag="mine")) == 3
    assert (rig.metric("tfwatchd_events_read_total"), rig.metric("tfwatchd_damaged_records_total")) == (2, 1)
    (run,) = json.loads(rig.tfwatchd("status", "--json", "--listen", rig.address).stdout)["runs"]
    assert run["scalars"] == {"loss": 1, "loss\\n\\x1b": "+Inf", "mine": 3}
    shown = rig.tfwatchd("status", "--listen", rig.address).stdout
    assert AWKWARD_SHOWN in shown
    assert "\x1b" not in shown

    tags = {"loss": float("nan"), "batch/fraction_of_8_full": 0}
    for first in range(0, 1000, 100):
        append(rig.logs / "run", *(scalars(step, 1.6e9 + step, **tags) for step in range(first, first + 100)))
        rig.wait(lambda first=first: rig.run().get("step") == first + 99)
    rig.ticks(3)
    assert (rig.run()["state"], rig.receiver.story) == ("ended", [])


def without_root():
    """The one capability lets that user reach this checkout and its Python. It opens nothing about other processes."""
    user = ["--reuid=65534", "--regid=65534", "--clear-groups"]
    capability = ["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
    return [shutil.which("setpriv"), *user, *capability] if os.geteuid() == 0 else []


def test_without_root_it_reports_its_users_hangs_even_one_that_began_before_its_start(rig):
    early = rig.start_trainer("bare_loop", "early", prefix=without_root())
    late = rig.start_trainer("bare_loop", "late", prefix=without_root())
    rig.wait(lambda: sum(path.stat().st_size for path in early.logdir.glob("*")) > 2000)
    early.process.send_signal(signal.SIGSTOP)
    os.utime(next(early.logdir.iterdir()), (1, 1))
    rig.start_daemon(BRISK, program=[*without_root(), TFWATCHD])
    rig.wait_for_baseline("late")
    late.do(step="hang")
    rig.wait_for_alerts(2)

    told = {alert["labels"]["run"]: alert["labels"] for alert in rig.receiver.alerts}
    assert [told[str(job.logdir)]["alertname"] for job in (early, late)] == ["TrainingStalled"] * 2
    assert told[str(late.logdir)]["cause"] == "deadlock"
