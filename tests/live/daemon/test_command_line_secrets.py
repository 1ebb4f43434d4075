"""Every user can read a command line, and a webhook's URL is a secret."""

import contextlib
import json
import socket
import subprocess
import sys

import psutil
import pytest

from tests.support.rig import TFWATCHD

# It says what it was given, and fails once its input ends.
JOB = """
import json, os, sys
status = [line for line in open("/proc/self/status") if line.startswith(("SigBlk", "SigIgn"))]
given = [sys.argv, open("/proc/self/environ").read(), sorted(os.listdir("/proc/self/fd")), status]
print(json.dumps([os.getppid(), given]), flush=True)
sys.stdin.read()
sys.exit(3)
"""


def command_lines(pid):
    top = psutil.Process(pid)
    found = []
    for process in (top, *top.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            found += process.cmdline()
    return " ".join(found)


def test_exec_hides_its_webhook_and_its_job_is_given_the_same_as_without_it(rig):
    job = [sys.executable, "-S", "-c", JOB, "--webhook", "http://127.0.0.1/the-jobs-own"]
    alone = subprocess.run(job, env=rig.environment, input="", capture_output=True, text=True, check=False)
    wrapper = rig.spawn("exec", [TFWATCHD, "exec", "--webhook", rig.receiver.url, "--", *job], stdin=subprocess.PIPE)
    rig.wait(lambda: rig.output("exec").endswith("\n"))
    assert "s3cret" not in command_lines(wrapper.pid)
    assert json.loads(rig.output("exec")) == [wrapper.pid, json.loads(alone.stdout)[1]]
    wrapper.stdin.close()
    assert wrapper.wait(60) == 3
    assert rig.receiver.alerts[0]["labels"]["alertname"] == "TrainingDied"


@pytest.mark.parametrize("way", ["flag", "variable"])
def test_test_alert_hides_each_of_its_webhooks_and_still_calls_them(rig, way):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/s3cret"
        flags = ["--webhook", url, f"--webhook={url}-l0nger"] if way == "flag" else []
        variables = {} if flags else {"TFWATCHD_WEBHOOK": f"{url} {url}-l0nger"}
        command = rig.spawn("test-alert", [TFWATCHD, "test-alert", *flags], env=rig.environment | variables)
        with server.accept()[0] as first, server.accept()[0] as second:
            assert sorted(call.recv(4096).split()[1] for call in (first, second)) == [b"/s3cret", b"/s3cret-l0nger"]
            shown = command_lines(command.pid)
    assert "test-alert" in shown
    assert "s3cret" not in shown
    assert "l0nger" not in shown
