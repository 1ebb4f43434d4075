"""Real jobs that hang on a known line, or wait for their input for a known share of the time."""

import fcntl
import json
import os
import shutil
import socket
import subprocess
import sys
import time

import psutil
import pytest

from tests.support.rig import QUICK, REPOSITORY, TFWATCHD, Trainer, free_port, get
from tfwatchd.core.frame.stacks import Profile
from tfwatchd.sources.stacks import profiles

SCRIPT = REPOSITORY / "tests" / "trainers" / "stuck_jobs.py"


def line_of(case):
    lines = SCRIPT.read_text().splitlines()
    return next(f"(stuck_jobs.py:{number})" for number, line in enumerate(lines, 1) if line.endswith(f"  # {case}"))


@pytest.fixture
def port():
    """Of a server that never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


def start(rig, case, python=(sys.executable,), options=None, **plan):
    (folder := rig.logs / case).mkdir()
    job = Trainer(rig.folder / f"{case}.json", folder, {"case": case, **plan})
    job.process = rig.spawn(case, [*python, SCRIPT, job.plan_file], cwd=folder, **options or {})
    return job


def alerts_once_stuck(rig, jobs):
    """By case."""

    def all_train():
        return sum(bool(job["usual_steps_per_second"]) for job in rig.status()["jobs"]) == len(jobs) or time.sleep(0.5)

    rig.wait(all_train, 240)
    for job in jobs:
        job.do(step="stuck")
    rig.wait_for_alerts(len(jobs), 90)
    return {
        each["labels"]["name"].rpartition(" ")[2]: each["labels"] | each["annotations"] for each in rig.receiver.alerts
    }


def stacks(rig, *arguments):
    command = [TFWATCHD, "stacks", *map(str, arguments), "--listen", rig.url.removeprefix("http://")]
    return subprocess.run(command, capture_output=True, text=True, env=rig.environment, check=False)


def test_the_wait_is_followed_to_its_end_and_the_line_is_named(rig, port):
    os.mkfifo(rig.folder / "bad.jpeg")
    rig.on_close((lock := open(rig.folder / "cache.lock", "w")).close)  # noqa: SIM115
    fcntl.flock(lock, fcntl.LOCK_EX)
    rig.start_daemon()
    jobs = [start(rig, case, port=port) for case in ("file", "socket", "lock", "dead_thread")]
    jobs += [
        start(rig, "stuck_thread", port=port, timeout=600),
        start(rig, "pipe", options={"stderr": subprocess.PIPE}),
    ]
    alerts = alerts_once_stuck(rig, jobs)

    us = f"{psutil.Process().name()} (pid {os.getpid()})"
    expected = {
        "file": ("deadlock", "file", "Where: worker 2 (pid", f"the file {rig.folder}/bad.jpeg on /"),
        "socket": ("network_wait", "socket", "Where: worker 1 (pid", f"a socket to 127.0.0.1 port {port}"),
        "stuck_thread": ("network_wait", "socket", "Where: a thread of the main process", f"port {port}"),
        "lock": ("lock_wait", "lock", f"{us} holds the lock", f"a lock on {rig.folder}/cache.lock"),
        "pipe": ("blocked_output", "pipe", f"{us} should read that pipe", "its stderr, a full pipe"),
        "dead_thread": ("deadlock", "dead_thread", "the main process", "waits for input"),
    }
    for case, (cause, line, *words) in expected.items():
        assert (alerts[case]["alertname"], alerts[case]["cause"]) == ("TrainingStalled", cause)
        assert [each for each in (line_of(line), *words) if each not in alerts[case]["evidence"]] == []
        assert "worker" not in alerts[case]["advice"]
    assert "no thread is left" in alerts["dead_thread"]["summary"]

    place = f"is in read_image {line_of('file')}"
    assert f"  Where: worker 2 (pid {psutil.Process(jobs[0].process.pid).children()[-1].pid}) {place}" in (
        get(f"{rig.url}/", Accept="text/plain").decode()
    )
    assert place in rig.output()
    assert place in get(f"{rig.url}/api/v1/incidents").decode()
    first, *others = json.loads(stacks(rig, "in FILE", "--json").stdout)["groups"]
    assert (len(first["pids"]), first["activity"], first["frames"][0]["function"]) == (1, "loading", "read_image")
    assert [(len(each["pids"]), each["activity"]) for each in others] == [(1, "input_wait"), (2, "idle")]
    assert "2 jobs match 'thread'" in stacks(rig, "thread").stderr


def test_one_of_four_ranks_is_named_with_its_worker(rig, port):
    rig.start_daemon()
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=4", "--master-addr=127.0.0.1"]
    job = start(rig, "ranks", [*torchrun, f"--master-port={free_port()}"], port=port, workers=1)
    (alert,) = alerts_once_stuck(rig, [job]).values()
    assert (alert["cause"], alert["rank"]) == ("network_wait", "2")
    assert all(each in alert["evidence"] for each in ("worker 0 of rank 2", "3 other ranks wait", line_of("socket")))
    assert "drop_last" not in alert["advice"]

    shown = stacks(rig, job.process.pid).stdout.split("\n\n")
    assert shown[1].startswith("1 worker of rank 2 (pid")
    assert any(each.startswith("ranks 0, 1, 3 (pids") and "all_reduce" in each for each in shown)


@pytest.mark.tf1
def test_tensorflow_1_that_hangs_or_whose_graph_grows(rig):
    rig.start_daemon()
    python = [os.path.abspath(os.environ.get("TF1_PYTHON") or sys.executable)]
    alerts = alerts_once_stuck(rig, [start(rig, case, python) for case in ("tf1", "growing_graph")])
    assert [alerts[case]["alertname"] for case in ("tf1", "growing_graph")] == ["TrainingStalled", "TrainingSlow"]
    assert all(line_of(case) in alert["evidence"] for case, alert in alerts.items())
    assert "Create no ops" in alerts["growing_graph"]["advice"] or "create no ops" in alerts["growing_graph"]["advice"]


@pytest.mark.parametrize(
    ("settings", "spy", "advice"),
    [("stacks = false", "", []), ("", "exec sleep 600", ["no_stacks"]), ("", "kill -SEGV $$", ["no_stacks"])],
    ids=["turned off", "py-spy hangs", "py-spy crashes"],
)
def test_without_stacks_the_kernel_still_names_the_cause(rig, settings, spy, advice):
    # py-spy is looked for beside the Python that runs the daemon.
    (folder := rig.folder / "bin").mkdir()
    (folder / "py-spy").write_text(f"#!/bin/sh\n{spy or f'touch {rig.folder}/ran'}\n")
    (folder / "py-spy").chmod(0o755)
    rig.folder.chmod(0o777)
    daemon = (
        f"import sys; from tfwatchd.sources.stacks import py_spy; py_spy.program = lambda: {str(folder / 'py-spy')!r}"
    )
    daemon += "; from tfwatchd.cli.main import main; sys.exit(main())"
    rig.start_daemon(f"{settings}\n{QUICK}", program=(sys.executable, "-c", daemon))
    (alert,) = alerts_once_stuck(rig, [start(rig, "pipe", options={"stderr": subprocess.PIPE})]).values()
    assert alert["cause"] == "blocked_output"
    assert "stuck_jobs.py:" not in alert["evidence"]
    rig.wait(lambda: [each["name"] for each in rig.status()["advice"]] == advice)
    assert not (rig.folder / "ran").exists()


def test_stacks_says_what_is_wrong_with_its_argument(rig):
    rig.start_daemon()
    sleeper = rig.spawn("sleep", [shutil.which("sleep"), "60"])
    for job, status, words in [(99999999, 2, "there is no process"), (sleeper.pid, 1, "cannot read the stacks")]:
        done = stacks(rig, job)
        assert (done.returncode, words in done.stderr, done.stdout) == (status, True, "")


def test_the_sampled_input_wait_is_within_ten_points_of_the_truth(rig):
    script = SCRIPT.with_name("input_waits.py")
    job = rig.spawn(
        "job", [sys.executable, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
    )
    found = {}
    for loader in (
        "DataLoader 0 0.005",
        "DataLoader 2 0.1",
        "generator 0 0.15",
        "get_batch 0 0.05",
        "tf.data 0 0.02",
        "tf.data 2 0.1",
        "keras 0 0.05",
    ):
        print(f"{loader} 0.05", file=job.stdin)
        assert job.stdout.readline() == "ready\n"
        workers = [each.pid for each in psutil.Process(job.pid).children() if each.name() == "pt_data_worker"]
        profile, words = profiles.take(Profile("", 0, job.pid), 2, workers)
        print(file=job.stdin)
        found[loader] = profile.input_wait_ratio, float(job.stdout.readline())
        if loader in ("DataLoader 2 0.1", "generator 0 0.15"):
            assert (words.partition(" (")[0], profile.hot_in_workers) == ("in decode", bool(workers))
    assert {loader: pair for loader, pair in found.items() if abs(pair[0] - pair[1]) > 0.1} == {}


def test_a_slowdowns_alert_names_the_function_in_the_workers(rig, driver):
    rig.start_daemon()
    job = rig.start_trainer("torch_loader", workers=1)
    rig.wait(lambda: rig.metric("tfwatchd_run_input_wait_ratio") is not None or time.sleep(0.5), 120)
    assert rig.metric("tfwatchd_run_input_wait_ratio") < 0.2
    job.do(loader="heavy", loader_seconds=0.2)
    alert = rig.wait_for_alerts(1)
    assert alert["labels"]["alertname"] == "InputStarved"
    assert "% of the time in burn (harness.py:" in alert["annotations"]["evidence"].partition("its workers spend")[2]
    assert rig.metric("tfwatchd_run_input_wait_ratio") == pytest.approx(0.78, abs=0.12)
