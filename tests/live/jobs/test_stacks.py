"""Real jobs hang or slow down on a known line, and the alert names it."""

import fcntl
import json
import os
import shutil
import subprocess

import psutil
import pytest

from tests.live.jobs import stuck
from tests.live.jobs.hosts import command, wait_for_alert, wait_for_pace
from tests.support.rig import get


@pytest.fixture(scope="module")
def port():
    with stuck.silent_server() as server:
        yield server.getsockname()[1]


@pytest.fixture(scope="module")
def lock(host):
    with open(host.folder / "cache.lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@pytest.fixture(scope="module")
def jobs(host, port, lock):
    """Each has trained well, and has just got stuck."""
    os.mkfifo(host.folder / "bad.jpeg")
    plan = {"port": port, "counter": True, "step_seconds": 0.08}
    jobs = {case: stuck.start(host, case, **plan) for case in ("file", "socket", "lock", "dead_thread")}
    jobs["stuck_thread"] = stuck.start(host, "stuck_thread", timeout=600, **plan)
    jobs["pipe"] = stuck.start(host, "pipe", options={"stderr": subprocess.PIPE}, **plan)
    # Their imports take both cores, which would slow down a job that is watched meanwhile.
    host.wait(lambda: all(job.truth()[0] for job in jobs.values()), 240)
    host.start_daemon()
    for case in jobs:
        wait_for_pace(host, case)
    for job in jobs.values():
        job.do(step="stuck")
    return jobs


@pytest.mark.parametrize(
    ("case", "cause", "line", "phrases"),
    [
        ("file", "deadlock", "file", ["Where: worker 2 (pid", "the file {folder}/bad.jpeg on /"]),
        ("socket", "network_wait", "socket", ["Where: worker 1 (pid", "a socket to 127.0.0.1 port {port}"]),
        ("stuck_thread", "network_wait", "socket", ["Where: a thread of the main process", "port {port}"]),
        ("lock", "lock_wait", "lock", ["{us} holds the lock", "a lock on {folder}/cache.lock"]),
        ("pipe", "blocked_output", "pipe", ["{us} should read that pipe", "its stderr, a full pipe"]),
        ("dead_thread", "deadlock", "dead_thread", ["the main process", "waits for input"]),
    ],
)
def test_the_wait_is_followed_to_its_end_and_the_line_is_named(host, jobs, port, case, cause, line, phrases):
    alert = wait_for_alert(host, case)

    assert (alert["alertname"], alert["cause"]) == ("TrainingStalled", cause)
    assert stuck.line_of(line) in alert["evidence"]
    us = f"{psutil.Process().name()} (pid {os.getpid()})"
    for phrase in phrases:
        assert phrase.format(folder=host.folder, port=port, us=us) in alert["evidence"]
    assert "worker" not in alert["advice"]


def test_a_job_whose_prefetching_thread_died_is_told_so(host, jobs):
    assert "no thread is left" in wait_for_alert(host, "dead_thread")["summary"]


def test_the_line_is_in_the_status_the_log_and_the_incidents(host, jobs):
    wait_for_alert(host, "file")

    place = f"is in read_image {stuck.line_of('file')}"
    worker = psutil.Process(jobs["file"].process.pid).children()[-1]
    host.wait(lambda: place in host.output())
    assert f"  Where: worker 2 (pid {worker.pid}) {place}" in get(f"{host.url}/", Accept="text/plain").decode()
    host.wait(lambda: place in get(f"{host.url}/api/v1/incidents").decode())


def test_stacks_groups_a_jobs_processes_with_the_stuck_one_first(host, jobs):
    wait_for_alert(host, "file")

    first, *others = json.loads(command(host, "stacks", "in FILE", "--json").stdout)["groups"]

    assert (len(first["pids"]), first["activity"], first["frames"][0]["function"]) == (1, "loading", "read_image")
    assert [(len(group["pids"]), group["activity"]) for group in others] == [(1, "input_wait"), (2, "idle")]


def test_stacks_says_what_is_wrong_with_its_argument(host, jobs):
    assert "2 jobs match 'thread'" in command(host, "stacks", "thread").stderr
    sleeper = host.spawn("sleep", [shutil.which("sleep"), "60"])
    for job, status, words in [(99999999, 2, "there is no process"), (sleeper.pid, 1, "cannot read the stacks")]:
        done = command(host, "stacks", job)
        assert (done.returncode, words in done.stderr, done.stdout) == (status, True, "")
