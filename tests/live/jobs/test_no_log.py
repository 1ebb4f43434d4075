"""Real PyTorch scripts that log nothing, under a daemon with default settings."""

import json
import socket
import sys
import time

import pytest

from tests.live.jobs.hosts import alerts_of, command, wait_for_alert, wait_for_job

SCRIPT = """
import os, socket, sys, time, torch

def main(task, port):
    token, secret_pin, tokens = "s3cret-token", 735_211_907, 0
    torch.set_num_threads(1)
    model = torch.nn.Sequential(torch.nn.Linear(512, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    for n in range(1_000_000, 2_000_000):
        batch = torch.randn(256, 512)
        tokens += len(batch)
        loss = model(batch).pow(2).mean()
        if task == "scores":
            continue
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if os.path.exists("hang"):
            with open("hung_at", "w") as file:
                file.write(str(n))
            socket.create_connection(("127.0.0.1", port)).recv(1)
            os.remove("hang")
        if os.path.exists("print"):
            print(f"step {n} loss {loss.item():.3f}", flush=True)

main(sys.argv[1], int(sys.argv[2]))
"""


@pytest.fixture(scope="module")
def server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        yield listener


@pytest.fixture(scope="module")
def started(host, server):
    host.start_daemon("")
    for task in ("trains", "scores"):
        folder = host.logs / task
        folder.mkdir()
        (folder / "main.py").write_text(SCRIPT)
        host.spawn(task, [sys.executable, "main.py", task, str(server.getsockname()[1])], cwd=folder)
    return time.monotonic()


def test_its_step_is_shown_within_90_seconds(host, started):
    job = wait_for_job(host, "trains", lambda job: job["step"], 90)

    assert time.monotonic() - started < 90
    assert (job["step_source"], job["step_unit"], job["state"]) == ("stack", "step", "running")
    assert "step is read from its stack" in command(host, "status").stdout
    assert "step is read from its stack" in command(host, "explain").stdout
    assert host.metric("tfwatchd_run_step", pid=str(job["pid"])) > 1_000_000


def test_its_hang_is_reported_at_the_right_step(host, started):
    wait_for_job(host, "trains", lambda job: job["steps_per_second"])
    assert not alerts_of(host, "trains")

    (host.logs / "trains" / "hang").touch()
    alert = wait_for_alert(host, "trains")

    assert (alert["alertname"], alert["severity"], alert["cause"]) == ("TrainingStalled", "critical", "network_wait")
    assert wait_for_job(host, "trains")["step"] == int((host.logs / "trains" / "hung_at").read_text())


def test_a_loop_that_does_not_train_gets_no_step(host, started):
    status = host.status()

    assert [job["name"] for job in status["jobs"]] == ["main.py in trains"]
    assert [advice["name"] for advice in status["advice"] if "in scores" in advice["summary"]] == ["no_progress"]


def test_no_variable_is_served_or_logged(host, started):
    told = json.dumps([host.status(), host.incidents(), host.receiver.alerts]) + host.output()

    assert not [word for word in ("s3cret", "secret_pin", "735211907") if word in told]


def test_a_log_takes_over_and_the_alert_resolves(host, server, started):
    (host.logs / "trains" / "print").touch()
    server.accept()[0].close()

    wait_for_job(host, "trains", lambda job: job["step_source"] == "console")

    assert wait_for_alert(host, "trains", 2)["status"] == "resolved"
