"""Jobs whose prints do not reach a file at once: Python holds them back, or a real Jupyter kernel sends them away."""

import signal
import sys

import pytest

from tests.live.jobs.hosts import alerts_of, wait_for_alert, wait_for_job, wait_for_pace
from tests.support.rig import QUICK, REPOSITORY, TFWATCHD, patched

# It prints a block and a half, or less than one, and ends once the file `fault` is not empty.
LOOP = """
import os, sys, time
every, nan_from, status = map(int, sys.argv[1:])
for step in range(1, 556):
    sum(range(20_000))
    if step % every == 0:
        print(f"step {step} loss {'nan' if step >= nan_from else 1.234567}")
    while step == 500 and not os.path.getsize("fault"):
        sum(range(20_000)), time.sleep(0.02)
if status:
    raise KeyError("input_ids")
"""
LOOPS = {"last_block": "1 520 0", "only_block": "5 520 0", "crash": "1 999 1", "early_crash": "5 999 1"}
WRAPPED = {"unbuffered": ("5 999 1", None), "own_setting": ("5 520 0", "")}
CELLS = {"hangs": "hang", "diverges": "nan", "returns": "return", "restarts": "", "echoes": "nan"}


def start(host, name, command, parent="logs", **variables):
    folder = host.folder / parent / name
    folder.mkdir(parents=True)
    (folder / "fault").touch()
    (folder / "train.py").write_text(LOOP)
    environment = host.environment | {"PYTHONUNBUFFERED": None, "PYTEST_CURRENT_TEST": None} | variables
    environment = {key: value for key, value in environment.items() if value is not None}
    return host.spawn(name, command, cwd=folder, env=environment)


@pytest.fixture(scope="module")
def jobs(host):
    jobs = {}
    for name in CELLS:
        echo = ["--IPKernelApp.quiet=False"] * (name == "echoes")
        command = [sys.executable, REPOSITORY / "tests/trainers/kernel.py", *echo]
        jobs[name] = start(host, name, command, JPY_SESSION_NAME=f"/home/ada/{name}.ipynb")
    for name, arguments in LOOPS.items():
        jobs[name] = start(host, name, [sys.executable, "train.py", *arguments.split()])
    (host.folder / "exec.toml").write_text("interval = 0.5")
    for name, (arguments, setting) in WRAPPED.items():
        command = [
            TFWATCHD,
            "exec",
            "--config",
            host.folder / "exec.toml",
            "--",
            sys.executable,
            "train.py",
            *arguments.split(),
        ]
        state = str(host.folder / name)
        jobs[name] = start(host, name, command, "elsewhere", PYTHONUNBUFFERED=setting, XDG_STATE_HOME=state)
    start(host, "silent", [sys.executable, "-c", "import torch, signal; print('step 1 loss 2'); signal.pause()"])
    sooner = "import tfwatchd.sources.runs.finding.unread as u; u.find.__defaults__ = (0,); u.MIN_AGE_SECONDS = 0"
    host.start_daemon(QUICK, program=patched(sooner))
    for name in CELLS:
        wait_for_pace(host, name)
    for name in ("last_block", "crash"):
        wait_for_job(host, name)
    host.wait(lambda: "step 495 " in host.output("unbuffered"))
    host.ticks(8)  # for exec's watchers, which show nothing yet
    assert [host.output(name) for name in ("own_setting", "only_block", "early_crash")] == [""] * 3
    for name in jobs:
        parent = "elsewhere" if name in WRAPPED else "logs"
        (host.folder / parent / name / "fault").write_text(CELLS.get(name, "end"))
    jobs["restarts"].send_signal(signal.SIGUSR1)
    return jobs


@pytest.mark.parametrize("name", ["last_block", "only_block"])
def test_a_nan_that_is_flushed_at_the_end_is_reported(host, jobs, name):
    alert = wait_for_alert(host, name)
    assert (alert["alertname"], alert["name"]) == ("LossNotFinite", f"train.py in {name}")
    assert "from step 520 to step 555" in str(alert)
    host.ticks(4)
    assert len(alerts_of(host, name)) == 1


@pytest.mark.parametrize("name", ["crash", "early_crash"])
def test_a_crash_names_the_step_that_was_flushed_at_the_end(host, jobs, name):
    alert = wait_for_alert(host, name)
    assert alert["alertname"] == "TrainingDied"
    assert "step 555 was the last logged" in str(alert)


@pytest.mark.parametrize(
    ("name", "status", "said"),
    [("unbuffered", 1, "step 555 was the last logged"), ("own_setting", 0, "from step 520 to step 555")],
)
def test_exec_judges_the_end_whether_or_not_the_user_keeps_the_buffer(host, jobs, name, status, said):
    assert jobs[name].wait(60) == status
    assert said in " ".join(host.output(name).replace("tfwatchd: ", "").split())


def test_an_empty_output_file_gets_the_advice_to_unbuffer_it(host, jobs):
    host.wait(lambda: "its output file is still empty" in str(host.status()["advice"]))


@pytest.mark.parametrize(
    ("name", "alert"), [("hangs", "TrainingStalled"), ("diverges", "LossNotFinite"), ("echoes", "LossNotFinite")]
)
def test_a_cell_in_trouble_is_named_after_its_notebook(host, jobs, name, alert):
    found = wait_for_alert(host, name)
    assert (found["alertname"], found["name"]) == (alert, f"{name}.ipynb in {name}")


def test_a_cell_that_returns_and_a_kernel_that_is_restarted_or_shut_down_raise_nothing(host, jobs):
    wait_for_job(host, "returns", lambda job: job["waits_for"] == "its next cell")
    host.watch(8)
    jobs["returns"].send_signal(signal.SIGUSR1)
    assert [jobs[name].wait(60) for name in ("returns", "restarts")] == [0, 0]
    host.ticks(6)
    assert alerts_of(host, "returns") + alerts_of(host, "restarts") == []
