"""Real processes whose progress is in no event file, with their output sent where people send it."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile

import pytest

from tests.live.jobs.hosts import alerts_of, command, wait_for_alert, wait_for_job, wait_for_pace
from tests.support.rig import REPOSITORY, Trainer, get

SECRET = "hf_aSecretOfTheJobs0123456789"
THREAD_WRITES = """
import subprocess, sys, threading, time
subprocess.Popen([sys.executable, "-c", "import time; time.sleep(999)"])
def write():
    table = open("metrics.csv", "w", 1)
    table.write("step,loss\\n")
    for step in range(9999):
        table.write(f"{step},1.5\\n"), sum(range(10**5)), time.sleep(0.1)
threading.Thread(target=write).start()
"""
DATA_SET = """
import time
table = open("data.csv", "w", 1)
table.write("step,type,amount\\n")
for step in range(9999):
    table.write(f"{step},CASH,9.5\\n"), sum(range(10**5)), time.sleep(0.05)
"""
COUNTING_SHELL = "n=0; while sleep 0.1; do echo step $((n += 1)) loss 1; done"
# By the name of each job, whether its log makes a run.
OUTPUTS = {"in_file": False, "held_table": True, "piped": False, "everywhere": True}


def folder_of(rig, name):
    (rig.logs / name).mkdir(exist_ok=True)
    return rig.logs / name


def start(rig, name, shell="exec {}", folder=None, **plan):
    """Under a name that does not say "train". It works in its own log directory, unless it shares `folder`."""
    plan = {"logs_to": ["print"], "counter": True, "step_seconds": 0.1} | plan
    job = Trainer(rig.folder / f"{name}.json", rig.logs / (folder or "") / name, plan)
    script = rig.folder / f"app_{name}.py"
    script.symlink_to(REPOSITORY / "tests" / "trainers" / "plain_loop.py")
    line = shell.replace("{}", shlex.join(map(str, [sys.executable, script, job.plan_file])))
    job.process = rig.spawn(name, ["sh", "-c", line], cwd=folder_of(rig, folder or name))
    return job


def is_near_the_truth(rig, name, job):
    shown = wait_for_pace(rig, name)
    return 0 <= job.truth()[0] - shown["step"] <= 4 * shown["steps_per_second"]


@pytest.fixture(scope="module")
def tmux():
    folder = tempfile.mkdtemp(prefix="tmux")  # a socket's path must be short
    line = ["tmux", "-S", f"{folder}/socket", "-f", "/dev/null"]
    yield line
    if os.listdir(folder):
        subprocess.run([*line, "kill-server"], check=False)
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def jobs(host, tmux):
    """Each trains well. A test does harm to its own only."""
    host.start_daemon()
    jobs = {
        "printed": start(host, "printed", prefix=f"token={SECRET} "),
        "in_file": start(host, "in_file", "{} >/dev/null 2>&1", logs_to=["file"]),
        "held_table": start(host, "held_table", "{} >/dev/null 2>&1", logs_to=["held_table"]),
        "piped": start(host, "piped", "{} 2>&1 | cat | tee copy.txt >/dev/null"),
        "everywhere": start(host, "everywhere", logs_to=["print", "bar", "table"]),
        "slower": start(host, "slower", folder="pair", logs_to=["table"], step_seconds=0.17),
        "faster": start(host, "faster", folder="pair", logs_to=["table"]),
    }
    if shutil.which("tmux"):
        jobs["pane"] = start(host, "pane", f"exec {shlex.join(tmux)} new-session -d {{}}")
    thread = host.spawn("thread", [sys.executable, "-c", THREAD_WRITES], cwd=folder_of(host, "thread"))

    host.spawn("data", [sys.executable, "-c", DATA_SET], cwd=folder_of(host, "others"))
    host.spawn("shell", ["sh", "-c", COUNTING_SHELL], cwd=folder_of(host, "others"))
    start(host, "bar", folder="others", logs_to=["bar"])
    for name in ("first", "second"):
        start(host, name, "exec {} >>nohup.out 2>&1", folder="others")

    for name in [*jobs, "thread"]:
        wait_for_pace(host, name)
    return jobs | {"thread": thread}


def test_bars_with_no_framework_data_sets_and_a_shared_console_make_no_job(host, jobs):
    """They began with the others, whose pace is known by now."""
    status = host.status()

    assert [job["name"] for job in status["jobs"] if job["name"].endswith(" in others")] == []
    assert [run["run"] for run in status["runs"] if "/others" in run["run"]] == []
    assert len(status["verdicts"]) == len(status["jobs"])


@pytest.mark.parametrize(("name", "makes_a_run"), OUTPUTS.items())
def test_output_is_found_behind_pipes_and_in_files_that_a_job_holds(host, jobs, name, makes_a_run):
    assert wait_for_pace(host, name)["run"] == (str(host.logs / name) if makes_a_run else "")
    assert is_near_the_truth(host, name, jobs[name])


def test_reading_a_pipes_output_takes_no_line_from_it(host, jobs):
    lines = (host.logs / "piped" / "copy.txt").read_text().splitlines()[:-1]

    assert len(lines) >= 30
    assert [int(line.split()[1]) for line in lines] == list(range(1, len(lines) + 1))


def test_a_table_that_a_parent_writes_from_a_thread_is_still_its_own(host, jobs):
    assert wait_for_pace(host, "thread")["pid"] == jobs["thread"].pid


def test_two_jobs_in_one_folder_each_get_their_own_table(host, jobs):
    for name in ("slower", "faster"):
        shown = wait_for_pace(host, name)
        assert (shown["name"], shown["run"]) == (f"app_{name}.py in pair", str(jobs[name].logdir))


@pytest.fixture(scope="module")
def before_the_hangs(host, jobs, tmux):
    """The status of each job as it trained well. They hang together, so that the daemon's wait is paid once."""
    shown = {name: wait_for_pace(host, name) for name in jobs}
    for name in {"printed", "pane"} & jobs.keys():
        assert is_near_the_truth(host, name, jobs[name])
    for name in ("printed", "faster", "everywhere"):
        jobs[name].do(step="hang")
    jobs["slower"].process.send_signal(signal.SIGSTOP)
    if "pane" in jobs:
        jobs["pane"].do(step="input")
        wait_for_job(host, "pane", lambda job: job["waits_for"])
        jobs["pane"].do(step="hang")
        subprocess.run([*tmux, "send-keys", "Enter"], check=True)
    return shown


def test_a_job_with_three_logs_has_one_alert_when_it_hangs(host, before_the_hangs):
    assert wait_for_alert(host, "everywhere")["run"] == str(host.logs / "everywhere")
    host.watch(1)
    assert len(alerts_of(host, "everywhere")) == 1


def test_explain_says_why_a_stopped_job_is_reported_and_another_is_not(host, jobs, before_the_hangs):
    assert wait_for_alert(host, "slower")["cause"] == "suspended"

    (told,) = json.loads(command(host, "explain", jobs["slower"].process.pid, "--json").stdout)["jobs"]
    assert (told["run"], told["phase"], told["alert_after_seconds"]) == (str(jobs["slower"].logdir), "suspended", 6)
    assert re.search(r"/held_table\): .*\n  No rule about stalls", command(host, "explain", "held_table").stdout)


def test_a_printed_line_gives_a_hang_a_nan_and_a_crash_and_its_text_goes_nowhere(host, jobs, before_the_hangs):
    shown = before_the_hangs["printed"]
    assert (shown["name"], shown["run"], host.run("printed")) == ("app_printed.py in printed", "", {})
    assert host.metric("tfwatchd_run_step", run="", pid=str(shown["pid"])) >= shown["step"]

    for count, step in enumerate(["", "nan", "crash"], 1):
        wait_for_alert(host, "printed", count)
        jobs["printed"].do(step=step)
    wait_for_alert(host, "printed", 5)
    fired = [alert for alert in alerts_of(host, "printed") if alert["status"] == "firing"]
    assert [alert["alertname"] for alert in fired] == ["TrainingStalled", "LossNotFinite", "TrainingDied"]
    for alert in fired:
        assert (alert["name"], alert["pid"]) == (shown["name"], str(shown["pid"]))
        assert alert["summary"].startswith(f"{shown['name']} (pid {shown['pid']}) ")

    seen = [get(f"{host.url}/{path}") for path in ("metrics", "api/v1/status", "api/v1/incidents")]
    host.stop_daemon()
    stored = [path for path in (host.folder / "state").rglob("*") if path.is_file()]
    unpacked = subprocess.run(["zcat", "-f", *stored], capture_output=True, check=False).stdout
    log = host.output()
    host.start_daemon()
    assert b"app_printed.py" in unpacked
    assert SECRET.encode() not in b"".join([*seen, unpacked, log.encode(), repr(fired).encode()])
    assert "Traceback" not in log


@pytest.mark.skipif(not shutil.which("tmux"), reason="no tmux")
def test_a_tmux_pane_is_read_and_its_keys_stay_the_jobs(host, before_the_hangs):
    """It gets from its prompt to its hang only by the key that was pressed."""
    assert wait_for_alert(host, "pane")["alertname"] == "TrainingStalled"


def test_a_hung_job_keeps_its_table_through_a_restart_of_the_daemon(host, jobs, before_the_hangs):
    assert wait_for_alert(host, "faster")["name"] == "app_faster.py in pair"
    wait_for_alert(host, "slower")

    def evidence():
        return {alert["evidence"] for alert in host.status()["alerts"] if " in pair" in alert["summary"]}

    host.stop_daemon()
    host.start_daemon()
    # The status shows what was stored, and changes only once a job is found again.
    stored = evidence()
    host.wait(lambda: not evidence() & stored)
    jobs["faster"].do(step="crash")

    host.wait(lambda: "TrainingDied" in [alert["alertname"] for alert in alerts_of(host, "faster")])


def test_the_jobs_that_were_left_alone_have_no_alert(host, before_the_hangs):
    for name in ("in_file", "held_table", "piped", "thread", "others"):
        assert alerts_of(host, name) == []
