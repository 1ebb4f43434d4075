"""What outlives the daemon, and what it does when it can keep nothing."""

import contextlib
import json
import os
import signal
import sqlite3
import subprocess

import pytest

from tests.support.logs import INSTANT, Diverging
from tests.support.rig import BRISK, get
from tfwatchd.store import database


@pytest.fixture
def state(rig):
    rig.environment["TFWATCHD_STATE_DIR"] = str(rig.folder / "state")
    return rig.folder / "state"


def incidents(rig, *arguments):
    return json.loads(rig.tfwatchd(*arguments, "--json").stdout)["incidents"]


def stop(rig, number=signal.SIGKILL):
    (os.killpg if number == signal.SIGKILL else os.kill)(rig.daemon.pid, number)
    rig.daemon.wait()
    assert "Traceback" not in rig.output()


def test_a_stall_its_baseline_and_its_cost_outlive_the_daemon_and_so_does_an_account(driver, rig, state):
    driver.set("driver", count=2)
    hung = rig.start_trainer("bare_loop")
    healthy = rig.start_trainer("bare_loop", "healthy", gpu=1)
    rig.start_daemon(BRISK)
    rig.wait_for_baseline()
    rig.ticks(5)
    hung.do(step="hang")
    rig.wait_for_alerts(1)
    rig.ticks(3)
    usual = rig.run()["usual_steps_per_second"]

    for number in (signal.SIGKILL, signal.SIGTERM):
        stop(rig, number)
        rig.start_daemon(BRISK)
        assert rig.run()["state"] == "stalled"
        assert rig.metric("tfwatchd_gpu_lost_seconds_total") >= 1.5
        rig.ticks(13)  # longer than a stall takes
        assert (len(rig.receiver.alerts), rig.run()["usual_steps_per_second"]) == (1, usual)

    healthy.do(step="finish")
    (account,) = rig.wait(lambda: [job for job in json.loads(get(f"{rig.url}/api/v1/report"))["jobs"] if job["ended"]])
    shares = account["seconds_by_share"]
    assert (account["outcome"], shares["unknown"] >= 2, shares["training"] >= 2) == ("finished", True, True)
    assert abs(sum(shares.values()) - (account["ended"] - account["started"])) < 0.5

    stop(rig)
    hung.process.kill()
    hung.process.wait()
    rig.start_daemon(BRISK)
    rig.wait_for_alerts(2)
    assert [alert["status"] for alert in rig.receiver.alerts] == ["firing", "resolved"]


def test_an_incident_is_told_exported_and_replayed_as_it_happened(driver, rig, state):
    rig.environment["HF_TOKEN"] = "s3cret"
    job = rig.start_trainer("bare_loop")
    rig.start_daemon("stacks = true\nerror_lines = true\n" + BRISK.replace("stall_seconds = 2", "stall_seconds = 4"))
    rig.wait_for_baseline()
    rig.ticks(5)
    for count, step in enumerate(["hang", None, "crash"], 1):
        job.do(step=step)
        rig.wait_for_alerts(count)
    stalled, _, died = (each["annotations"] for each in rig.receiver.alerts)
    assert ") is in wait (harness.py:" in stalled["evidence"]
    assert died["evidence"].endswith("Its last error: RuntimeError: a planted crash")

    rig.wait(lambda: len(rig.incidents()) == 2)
    first = json.loads(get(f"{rig.url}/api/v1/incidents?limit=1"))
    second = json.loads(get(f"{rig.url}/api/v1/incidents?limit=1&before={first['next']}"))
    live = incidents(rig, "incidents")
    assert (first["incidents"] + second["incidents"], second["next"]) == (live, None)
    told = rig.tfwatchd("incidents", stalled["incident"]).stdout
    assert all(words in told for words in ("TrainingStalled", "running", "stalled", "<- alert", "<- resolved"))

    export = rig.folder / "bug.tfwatchd"
    assert rig.tfwatchd("incidents", died["incident"], "--export", export).returncode == 0
    unpacked = subprocess.check_output(["gzip", "-dc", export])
    assert not any(words in unpacked for words in (b"s3cret", b"planted", b"harness.py"))
    replayed = incidents(rig, "replay", export)
    # A recording holds no line of code, so its advice begins with how to see that.
    by_the_line = {"evidence": "", "where": "", "advice": ""}
    assert [each | by_the_line for each in replayed] == [each | by_the_line for each in live]
    assert all(new["advice"].endswith(old["advice"]) for new, old in zip(replayed, live, strict=True))
    assert all(new["evidence"] in old["evidence"] for new, old in zip(replayed, live, strict=True))

    (rig.folder / "patient.toml").write_text("[thresholds]\nstall_seconds = 60")
    patient = incidents(rig, "replay", export, "--config", rig.folder / "patient.toml")
    assert [each["alert"] for each in patient] == ["TrainingDied"]


@pytest.mark.parametrize("kept_bytes", [0, 4096], ids=["no database", "torn pages"])
def test_a_damaged_database_is_set_aside(rig, state, kept_bytes):
    state.mkdir()
    database.open_to_write(str(state)).close()
    damaged = (state / "state.db").read_bytes()[:kept_bytes] + b"\xa5" * 30_000
    (state / "state.db").write_bytes(damaged)
    assert "cannot read" in rig.tfwatchd("incidents").stderr
    rig.start_daemon(INSTANT.format(""))
    Diverging(rig).diverges()
    rig.wait_for_alerts(1)
    assert [path.read_bytes() for path in state.glob("state.db.damaged-*")] == [damaged]
    rig.wait(lambda: len(incidents(rig, "incidents")) == 1)


def test_a_newer_database_is_refused_and_left_alone(rig, state):
    state.mkdir()
    with contextlib.closing(sqlite3.connect(state / "state.db")) as connection:
        connection.execute("PRAGMA user_version = 99")
    before = (state / "state.db").read_bytes()
    for arguments in (["run", rig.logs, "--listen", "127.0.0.1:0"], ["incidents"]):
        done = rig.tfwatchd(*arguments)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1)
        assert "has format 99, and this release reads up to 3; upgrade tfwatchd" in done.stderr
    assert (state / "state.db").read_bytes() == before


def test_with_nowhere_to_keep_state_alerts_still_go_out_and_it_says_so(rig):
    rig.environment["TFWATCHD_STATE_DIR"] = "/proc/tfwatchd"
    rig.start_daemon(INSTANT.format(""))
    Diverging(rig).diverges()
    rig.wait_for_alerts(1)
    assert rig.metric("tfwatchd_state_up") == 0
    assert rig.output().count("cannot keep state in /proc/tfwatchd") == 1
    rig.wait(lambda: len(rig.incidents()) == 1)
