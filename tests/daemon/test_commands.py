"""The command line, with no daemon behind it."""

import gzip
import socket
import subprocess
import sys
import time

import pytest

from tests.support.commands import tfwatchd
from tests.support.records import append, scalars
from tests.support.rig import TFWATCHD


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
        (["status", "--listen", "CLOSED"], 1, "no daemon answers on 127.0.0.1:"),
        ([], 2, "see tfwatchd --help"),
    ],
    ids=range(9),
)
def test_a_mistake_gets_one_clear_line(rig, arguments, status, words):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        done = rig.tfwatchd(*(address if word == "CLOSED" else word for word in arguments))
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1)
    assert words in done.stderr


def test_a_chinese_path_in_the_settings_works_in_an_ascii_locale(rig, tmp_path):
    (tmp_path / "训练").mkdir()
    (tmp_path / "t.toml").write_text('logdirs = "训练/later"', encoding="utf-8")
    rig.environment |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = rig.tfwatchd("check-config", "--config", tmp_path / "t.toml")
    assert (result.returncode, result.stderr) == (0, "")


def test_a_busy_port_gets_one_clear_line(rig):
    address = f"127.0.0.1:{rig.receiver.port}"
    result = rig.tfwatchd("run", rig.logs, "--listen", address)
    expected = f"tfwatchd: cannot listen on {address}: the port is in use; stop the other program, or pass --listen\n"
    assert (result.returncode, result.stderr) == (1, expected)


@pytest.mark.parametrize("source", ["file", "env", "credential"])
def test_a_url_in_place_of_a_secrets_name_is_not_quoted(tmp_path, source):
    (tmp_path / "bad.toml").write_text(f'webhook = {{ {source} = "https://example.org/s3cret" }}')
    status, _, errors = tfwatchd("check-config", "--config", tmp_path / "bad.toml")
    assert (status, "not a URL" in errors, "s3cret" in errors) == (2, True, False)


@pytest.mark.parametrize(("answers", "status", "says"), [([], 0, "delivered (200)"), ([(403, {})], 1, "FAILED (403)")])
def test_test_alert_reports_what_the_receiver_answers(rig, answers, status, says):
    rig.receiver.answers = answers
    done = rig.tfwatchd("test-alert", "--webhook", rig.receiver.url)
    assert (done.returncode, done.stdout) == (status, f"webhook: {says}\n")
    delivered = [] if status else [("firing", "TestAlert"), ("resolved", "TestAlert")]
    assert [told[:2] for told in rig.receiver.story] == delivered


@pytest.mark.parametrize(("redirection", "reason"), [(">/dev/full", "No space left"), (">&-", "is closed")])
def test_output_that_cannot_be_written_is_one_line(rig, redirection, reason):
    append(rig.logs / "run", *(scalars(step, time.time() + step, loss=1) for step in range(9)))
    command = ["sh", "-c", f'"$@" {redirection}', "-", TFWATCHD, "inspect", rig.logs]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr.count("\n"), reason in done.stderr) == (1, 1, True)


@pytest.mark.parametrize(
    ("command", "start"), [("profile", '{"traceEvents": [['), ("replay", '{"tfwatchd_recording":1,"state":[')]
)
def test_a_small_gzip_that_unpacks_to_300_mb_is_refused(tmp_path, command, start):
    (path := tmp_path / "trace.json.gz").write_bytes(
        gzip.compress(start.encode()) + gzip.compress(b"[]," * 10**6) * 100
    )
    done = subprocess.run(
        ["prlimit", "--as=1500000000", TFWATCHD, command, path], capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "over 80 times its size" in done.stderr


def test_the_daemon_loads_no_framework():
    code = (
        "import sys, tfwatchd.daemon.loop; print(*{'tensorflow', 'tensorboard', 'numpy', 'pynvml'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], timeout=60) == b"\n"


def test_bash_completes_commands_and_flags():
    script = subprocess.check_output([TFWATCHD, "completion", "bash"], text=True)
    ask = 'COMP_WORDS=(tfwatchd {}); COMP_CWORD={}; _shtab_tfwatchd; echo "${{COMPREPLY[@]}}"\n'
    answer = subprocess.check_output(
        ["bash"], input=script + ask.format("ins", 1) + ask.format("run --w", 2), text=True
    )
    assert answer.split() == ["inspect", "--webhook"]
