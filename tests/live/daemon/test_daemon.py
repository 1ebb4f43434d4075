"""The daemon as a process: its command line, its HTTP, and a real Prometheus."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import urllib.error
import urllib.parse
import urllib.request

import pytest

from tests.support.records import append, scalars
from tests.support.rig import QUICK, TFWATCHD, free_port, get

AWKWARD = os.fsdecode(b'a "b"\n\\ \x1b[31m\xff') + "训练"
SHOWN = 'a "b"\\n\\ \\x1b[31m\\xff训练'


def tfwatchd(*arguments):
    return subprocess.run([TFWATCHD, *arguments], capture_output=True, text=True, timeout=30, check=False)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["run", "/no/such/place"], 2, "cannot watch /no/such/place: /no/such does not exist"),
        (["run", __file__], 2, "it is not a directory"),
        (["run", "--config", "/no/such.toml"], 2, "cannot read the settings file /no/such.toml"),
        (["run", "--interval", "soon"], 2, "--interval: expected a time"),
        (["run", "--listen", "nonsense"], 2, "--listen: expected HOST:PORT"),
        (["run", "--colour"], 2, "unrecognized arguments: --colour"),
        (["check-config", "--config", __file__], 2, "is not valid TOML"),
        (["status", "--listen", f"127.0.0.1:{free_port()}"], 1, "no daemon answers on 127.0.0.1:"),
        ([], 2, "see tfwatchd --help"),
    ],
    ids=range(9),
)
def test_a_mistake_gets_one_clear_line(arguments, status, words):
    result = tfwatchd(*arguments)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (status, "", 1)
    assert words in result.stderr


def test_a_chinese_path_in_the_settings_works_in_an_ascii_locale(tmp_path, monkeypatch):
    (tmp_path / "训练").mkdir()
    (tmp_path / "t.toml").write_text('logdirs = "训练/later"', encoding="utf-8")
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    result = tfwatchd("check-config", "--config", tmp_path / "t.toml")
    assert (result.returncode, result.stderr) == (0, "")


def test_a_busy_port_gets_one_clear_line(rig):
    address = f"127.0.0.1:{rig.receiver.port}"
    result = tfwatchd("run", rig.logs, "--listen", address)
    expected = f"tfwatchd: cannot listen on {address}: the port is in use; stop the other program, or pass --listen\n"
    assert (result.returncode, result.stderr) == (1, expected)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_it_tells_systemd_how_it_is_logs_for_the_journal_and_stops_cleanly(rig, number):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0tfwatchd-test-{os.getpid()}")
        systemd.settimeout(30)
        (log := rig.folder / "daemon.log").touch()
        rig.environment["NOTIFY_SOCKET"] = f"@tfwatchd-test-{os.getpid()}"
        rig.environment["JOURNAL_STREAM"] = f"{log.stat().st_dev}:{log.stat().st_ino}"
        rig.start_daemon()
        assert [systemd.recv(99), systemd.recv(99)] == [b"READY=1", b"WATCHDOG=1"]
        rig.daemon.send_signal(number)
        assert rig.daemon.wait(10) == 0
        assert next(each for each in iter(lambda: systemd.recv(99), None) if each != b"WATCHDOG=1") == b"STOPPING=1"
    assert all(line[:3] in ("<4>", "<6>") for line in rig.output().splitlines())
    assert "s3cret" not in rig.output()


def test_the_server_is_read_only_and_a_silent_client_blocks_nobody(rig):
    rig.start_daemon()
    with socket.create_connection(("127.0.0.1", urllib.parse.urlsplit(rig.url).port)):
        assert get(f"{rig.url}/healthz") == get(f"{rig.url}/readyz?x=1") == b"ok\n"
    for path, data, code in (("/nope", None, 404), ("/metrics", b"", 405)):
        with pytest.raises(urllib.error.HTTPError) as raised:
            urllib.request.urlopen(rig.url + path, data)
        assert raised.value.code == code


def test_awkward_names_stay_text_and_a_damaged_file_costs_only_its_damage(rig):
    append(
        rig.logs / AWKWARD, scalars(1, loss=1), b"garbage" * 9, scalars(2, **{"loss\n\x1b": float("inf"), "mine": 3})
    )
    rig.start_daemon(f"scalars = ['mi*']\n{QUICK}")

    assert rig.metric("tfwatchd_run_scalar", run=f"{rig.logs}/{SHOWN}", tag="mine") == 3
    assert (rig.metric("tfwatchd_events_read_total"), rig.metric("tfwatchd_damaged_records_total")) == (2, 1)
    address = rig.url.removeprefix("http://")
    (run,) = json.loads(tfwatchd("status", "--json", "--listen", address).stdout)["runs"]
    assert run["scalars"] == {"loss": 1, "loss\\n\\x1b": "+Inf", "mine": 3}
    shown = tfwatchd("status", "--listen", address).stdout
    assert SHOWN in shown
    assert "\x1b" not in shown


def test_a_run_copied_in_while_we_watch_raises_nothing(rig):
    rig.start_daemon()
    tags = {"loss": float("nan"), "batch/fraction_of_8_full": 0}
    for part in range(10):
        append(rig.logs / "run", *(scalars(step, 1.6e9 + step, **tags) for step in range(100 * part, 100 * part + 100)))
        rig.watch(0.5)
    rig.wait(lambda: rig.run()["step"] == 999)
    assert (rig.run()["state"], rig.receiver.story) == ("ended", [])


def test_a_daemon_started_after_a_hang_began_reports_it(rig):
    job = rig.start_trainer("bare_loop")
    rig.wait(lambda: sum(path.stat().st_size for path in job.logdir.glob("*")) > 2000)
    job.process.send_signal(signal.SIGSTOP)
    os.utime(next(job.logdir.iterdir()), (1, 1))
    rig.start_daemon()
    assert rig.wait_for_alerts(1)["labels"]["alertname"] == "TrainingStalled"


@pytest.mark.skipif(os.geteuid() != 0, reason="every other test already runs without root")
def test_without_root_it_sees_its_own_users_job(rig):
    # The one capability lets that user reach this checkout and its Python. It opens nothing about other processes.
    read = "+dac_override"
    nobody = [
        shutil.which("setpriv"),
        "--reuid=65534",
        "--regid=65534",
        "--clear-groups",
        f"--inh-caps={read}",
        f"--ambient-caps={read}",
    ]
    rig.start_daemon(program=[*nobody, TFWATCHD])
    job = rig.start_trainer("bare_loop", prefix=nobody)
    rig.wait_for_baseline()
    job.do(step="hang")
    rig.wait_for_alerts(1)
    assert rig.receiver.story == [("firing", "TrainingStalled", "deadlock")]


def test_promtool_finds_nothing_and_prometheus_scrapes_a_live_job(rig, driver):
    append(rig.logs / AWKWARD, scalars(1, **{"loss": float("nan"), "batch/fraction_of_8_full": 0.5}))
    rig.start_daemon()
    job = rig.start_trainer("bare_loop")
    port, target = free_port(), rig.url.removeprefix("http://")
    scrape = {"job_name": "tfwatchd", "scrape_interval": "1s", "static_configs": [{"targets": [target]}]}
    (rig.folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{port}"]
    rig.spawn("prometheus", ["prometheus", *flags])

    def query(expression):
        with contextlib.suppress(OSError):
            answer = get(f"http://127.0.0.1:{port}/api/v1/query?query={urllib.parse.quote(expression)}")
            return [each["metric"] for each in json.loads(answer)["data"]["result"]]

    rig.wait_for_baseline()
    rig.wait(lambda: query("tfwatchd_run_steps_per_second > 5 and on () tfwatchd_gpu_utilization_ratio > 0.3"), 60)
    job.do(step="hang")
    (alert,) = rig.wait(lambda: query("tfwatchd_alert_active"))
    assert (alert["alert"], alert["cause"], alert["run"]) == ("TrainingStalled", "deadlock", str(job.logdir))
    assert query("tfwatchd_run_queue_fill_ratio == 0.5")[0]["run"] == f"{rig.logs}/{SHOWN}"
    assert query("tfwatchd_host_swap_in_bytes_total")

    check = subprocess.run(
        ["promtool", "check", "metrics"], input=get(f"{rig.url}/metrics"), capture_output=True, check=False
    )
    assert (check.returncode, check.stdout, check.stderr) == (0, b"", b"")


def test_the_daemon_loads_no_framework():
    code = (
        "import sys, tfwatchd.daemon.loop; print(*{'tensorflow', 'tensorboard', 'numpy', 'pynvml'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code]) == b"\n"
