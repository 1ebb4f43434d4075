"""What outlives the daemon, and what it does when it can keep nothing."""

import contextlib
import json
import os
import random
import signal
import sqlite3
import subprocess
import time
from collections import defaultdict

import pytest

from tests.support.logs import INSTANT, Diverging, Printing
from tests.support.rig import QUICK, TFWATCHD, get
from tfwatchd.store import database


@pytest.fixture
def state(rig):
    rig.environment["TFWATCHD_STATE_DIR"] = str(rig.folder / "state")
    return rig.folder / "state"


def tfwatchd(rig, *arguments):
    command = [TFWATCHD, *arguments]
    return subprocess.run(command, env=rig.environment, capture_output=True, text=True, check=False, timeout=60)


def incidents(rig, *arguments):
    return json.loads(tfwatchd(rig, *arguments, "--json").stdout)["incidents"]


def stop(rig, number=signal.SIGKILL):
    (os.killpg if number == signal.SIGKILL else os.kill)(rig.daemon.pid, number)
    rig.daemon.wait()
    assert "Traceback" not in rig.output()


def test_killed_at_200_random_moments_while_the_receiver_fails_it_loses_and_repeats_nothing(rig, state):
    rig.isolate()  # this process writes the table, and would count as a job with the others inside it
    draw, runs = random.Random(5), [Diverging(rig, f"run{index}", as_table=index == 3) for index in range(4)]
    runs.append(Printing(rig))
    rig.receiver.answers = [(draw.choice([200, 200, 200, 500, 503]), {}) for _ in range(100_000)]
    episodes = dict.fromkeys(runs, 0)

    def heard(run):
        own = [each for each in rig.receiver.alerts if each["labels"]["run"] == str(run.folder)]
        stories = [(each["annotations"]["incident"], each["status"]) for each in own]
        return [each for index, each in enumerate(stories) if each not in stories[index - 1 : index]]

    def act(begin=True):
        """Each run changes its mind as soon as the last change has arrived."""
        for run in runs:
            if len(heard(run)) == episodes[run] and (begin or episodes[run] % 2):
                episodes[run] += 1
                run.diverges(episodes[run] % 2)

    (rig.folder / "tfwatchd.toml").write_text(INSTANT.format(""))
    command = [
        TFWATCHD,
        "run",
        rig.logs,
        "--config=tfwatchd.toml",
        "--listen=127.0.0.1:0",
        "--webhook",
        rig.receiver.url,
    ]
    for kill in range(200):
        rig.daemon = rig.spawn("daemon", command)
        if kill % 10:  # the others while it starts
            rig.wait(lambda: "listening" in rig.output())
        until = time.monotonic() + draw.uniform(0, 0.4)
        while time.monotonic() < until:
            act()
            time.sleep(0.002)
        if kill % 25 == 1:  # a console takes longer to find than most of these daemons live
            rig.wait(lambda target=episodes[runs[-1]] + 1: act() or episodes[runs[-1]] >= target)
        stop(rig)
    rig.receiver.answers = []
    rig.start_daemon(INSTANT.format(""))
    rig.wait(lambda: act(begin=False) or all(len(heard(run)) >= episodes[run] + episodes[run] % 2 for run in runs))
    rig.watch(1)

    stored = defaultdict(list)
    for each in reversed(incidents(rig, "incidents")):
        stored[each["run"]] += [(each["id"], "firing"), (each["id"], "resolved")]
    assert sum(episodes.values()) >= 100 and min(episodes.values()) >= 4
    for run in runs:
        assert heard(run) == stored[str(run.folder)]
        assert len(heard(run)) == episodes[run]
    assert not list(state.glob("*damaged*"))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
def test_a_stall_its_baseline_and_its_cost_outlive_the_daemon(driver, rig, state, number):
    rig.start_daemon()
    job = rig.start_trainer("bare_loop")
    rig.wait_for_baseline()
    rig.watch(4)
    job.do(step="hang")
    rig.wait_for_alerts(1)
    rig.watch(1)
    usual = rig.run()["usual_steps_per_second"]
    stop(rig, number)

    rig.start_daemon()
    assert rig.run()["state"] == "stalled"
    assert rig.metric("tfwatchd_gpu_lost_seconds_total") >= 6
    rig.watch(8)
    assert (len(rig.receiver.alerts), rig.run()["usual_steps_per_second"]) == (1, usual)
    stop(rig, number)
    job.process.kill()
    job.process.wait()

    rig.start_daemon()
    rig.wait_for_alerts(2)
    assert [each["status"] for each in rig.receiver.alerts] == ["firing", "resolved"]


def test_an_incident_is_told_exported_and_replayed_as_it_happened(driver, rig, state):
    rig.environment["HF_TOKEN"] = "s3cret"
    rig.start_daemon("stacks = true\nerror_lines = true\n" + QUICK)
    job = rig.start_trainer("bare_loop")
    rig.wait_for_baseline()
    rig.watch(4)
    for count, step in enumerate(["hang", None, "crash"], 1):
        job.do(step=step)
        rig.wait_for_alerts(count)
    stalled, _, died = (each["annotations"] for each in rig.receiver.alerts)
    assert ") is in wait (harness.py:" in stalled["evidence"]
    assert died["evidence"].endswith("Its last error: RuntimeError: a planted crash")

    first = json.loads(get(f"{rig.url}/api/v1/incidents?limit=1"))
    second = json.loads(get(f"{rig.url}/api/v1/incidents?limit=1&before={first['next']}"))
    live = incidents(rig, "incidents")
    assert (first["incidents"] + second["incidents"], second["next"]) == (live, None)
    told = tfwatchd(rig, "incidents", stalled["incident"]).stdout
    assert all(words in told for words in ("TrainingStalled", "running", "stalled", "<- alert", "<- resolved"))

    export = rig.folder / "bug.tfwatchd"
    assert tfwatchd(rig, "incidents", died["incident"], "--export", export).returncode == 0
    unpacked = subprocess.check_output(["gzip", "-dc", export])
    assert not any(words in unpacked for words in (b"s3cret", b"planted", b"harness.py"))
    replayed = incidents(rig, "replay", export)
    assert [each | {"evidence": "", "where": ""} for each in replayed] == [
        each | {"evidence": "", "where": ""} for each in live
    ]
    assert all(new["evidence"] in old["evidence"] for new, old in zip(replayed, live, strict=True))

    (rig.folder / "patient.toml").write_text("[thresholds]\nstall_seconds = 60")
    patient = incidents(rig, "replay", export, "--config", rig.folder / "patient.toml")
    assert [each["alert"] for each in patient] == ["TrainingDied"]


def test_a_second_daemon_on_the_same_directory_is_refused(rig, state):
    rig.start_daemon()
    done = tfwatchd(rig, "run", rig.logs, "--listen", "127.0.0.1:0")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert f"another tfwatchd uses the state directory {state}" in done.stderr


@pytest.mark.parametrize("kept_bytes", [0, 4096], ids=["no database", "torn pages"])
def test_a_damaged_database_is_set_aside(rig, state, kept_bytes):
    state.mkdir()
    database.open_to_write(str(state)).close()
    damaged = (state / "state.db").read_bytes()[:kept_bytes] + b"\xa5" * 30_000
    (state / "state.db").write_bytes(damaged)
    assert "cannot read" in tfwatchd(rig, "incidents").stderr
    rig.start_daemon(INSTANT.format(""))
    Diverging(rig).diverges()
    rig.wait_for_alerts(1)
    assert [path.read_bytes() for path in state.glob("state.db.damaged-*")] == [damaged]
    assert len(incidents(rig, "incidents")) == 1


def test_a_newer_database_is_refused_and_left_alone(rig, state):
    state.mkdir()
    with contextlib.closing(sqlite3.connect(state / "state.db")) as connection:
        connection.execute("PRAGMA user_version = 99")
    before = (state / "state.db").read_bytes()
    for arguments in (["run", rig.logs, "--listen", "127.0.0.1:0"], ["incidents"]):
        done = tfwatchd(rig, *arguments)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1)
        assert "has format 99, and this release reads up to 2; upgrade tfwatchd" in done.stderr
    assert (state / "state.db").read_bytes() == before


def test_with_nowhere_to_keep_state_alerts_still_go_out_and_it_says_so(rig):
    rig.environment["TFWATCHD_STATE_DIR"] = "/proc/tfwatchd"
    rig.start_daemon(INSTANT.format(""))
    Diverging(rig).diverges()
    rig.wait_for_alerts(1)
    assert rig.metric("tfwatchd_state_up") == 0
    assert rig.output().count("cannot keep state in /proc/tfwatchd") == 1
    assert len(json.loads(get(f"{rig.url}/api/v1/incidents"))["incidents"]) == 1
