"""A real Trainer and a sweep of three trials, on every screen: while they run, and after they have ended."""

import re
import sys
import time

import pytest

from tests.live.views.test_top import Terminal
from tests.support import browser
from tests.support.browser import shows
from tests.support.rig import Rig

SECRET = "hf_aSecretOfTheJobs0123456789"
SETTINGS = "interval = 1\n"
TRIAL = """
import os, sys, time
fate, step = sys.argv[1], 0
while step < 100_000:
    is_due = os.path.exists("end")
    if is_due and fate == "crash":
        raise KeyError("input_ids")
    step = min(100_000, step + (5000 if is_due else 1))
    print(f"step {step}/100000 loss {'nan' if is_due and fate == 'nan' else 0.42}", flush=True)
    sum(range(10**5)), time.sleep(0.2)
"""
FATES = {"lr=1e-4": "finish", "lr=1e-3": "nan", "lr=1e-2": "crash"}


def rows(rig):
    lines = rig.tfwatchd("status", "--listen", rig.address).stdout.splitlines()
    return {line.partition("  ")[0]: line for line in lines}


def wait_for_runs(rig, condition, count, seconds=120):
    rig.wait(lambda: sum(bool(condition(run)) for run in rig.status()["runs"]) == count or time.sleep(0.5), seconds)


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("host"))
    rig.start_daemon(SETTINGS)
    sweep = rig.logs / "sweep"
    sweep.mkdir()
    (sweep / "train.py").write_text(TRIAL)
    for name, fate in FATES.items():
        rig.spawn(f"logs/sweep/{name}", [sys.executable, "train.py", fate, f"--token={SECRET}"], cwd=sweep)
    yield rig
    rig.close()
    assert "Traceback" not in rig.output()


def test_a_trainer_on_its_defaults_shows_its_total_and_its_time_left(host):
    (host.logs / "sft").mkdir()
    script = ["env", f"--chdir={host.logs / 'sft'}"]
    job = host.start_trainer("hf_trainer", "sft", script, max_steps=5000, step_seconds=0.2)
    wait_for_runs(host, lambda run: run["seconds_left"], 4, 300)
    assert re.search(r" [\d,]+ / 5,000 +- +\d+ min .* training", rows(host)["hf_trainer.py in sft"])
    assert host.metric("tfwatchd_run_total_steps", pid=str(job.process.pid)) == 5000
    assert host.metric("tfwatchd_run_expected_end_timestamp_seconds", pid=str(job.process.pid)) > time.time() + 900
    job.process.terminate()


def test_the_trials_are_told_apart_and_stay_listed_with_their_endings_across_a_restart(host, chromium):
    wait_for_runs(host, lambda run: run["total_steps"] == 100_000 and run["seconds_left"], 3)
    with browser.page(within=chromium) as page:
        page.goto(host.url)
        shows(page, re.compile(r"sweep \(lr=1e-3\).*Step \d+ / 100,000Loss 0.42Left [\d.]+ h"), ".rows a")
        (host.logs / "sweep" / "end").touch()
        wait_for_runs(host, lambda run: run["total_steps"] == 100_000 and run["last_step_time"] is None, 3)
        shows(page, re.compile(r"sweep \(lr=1e-3\).*Loss NaN.*with a NaN loss"), ".rows a")
        page.screenshot(path=host.folder / "list.png")
        page.locator(".rows a", has_text="(lr=1e-4)").click()
        shows(page, "finished", ".sentence")
        shows(page, "Steps per second")
        assert page.errors == []

    host.stop_daemon()
    host.start_daemon(SETTINGS, name="again")
    listed = rows(host)
    assert re.search(r"100,000 / 100,000 +0.42 .* finished \d+ \w+ ago$", listed["train.py in sweep (lr=1e-4)"])
    assert re.search(r" NaN .* ago with a NaN loss, from step \d", listed["train.py in sweep (lr=1e-3)"])
    assert re.search(r" \d+ / 100,000 +0.42 .* died \d+ \w+ ago: an error", listed["train.py in sweep (lr=1e-2)"])
    screen = Terminal(host, "top", "--listen", host.address).shows("(lr=1e-4)")
    assert re.search(r"sweep \(lr=1e-4\) +100,000 / 100,000 +0.42 .* finished", screen)
    assert SECRET not in f"{host.status()}{listed}{screen}"
    print(*listed.values(), screen, sep="\n")
