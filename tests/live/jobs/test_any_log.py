"""Real processes whose progress is in no event file, with their output sent where people send it."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time

import pytest

from tests.support.rig import QUICK, REPOSITORY, TFWATCHD, Trainer, free_port, get

SECRET = "hf_aSecretOfTheJobs0123456789"


def start(rig, shell="exec {}", run="run", trainer="plain_loop", python=(sys.executable,), script="app", **plan):
    """In the log directory, under a name that does not say "train"."""
    job = Trainer(rig.folder / f"{run}.json", rig.logs / run, {"logs_to": ["print"], "counter": True} | plan)
    (script := rig.folder / f"{script}_{run}.py").symlink_to(REPOSITORY / "tests" / "trainers" / f"{trainer}.py")
    command = shlex.join(map(str, [*python, script, job.plan_file]))
    job.process = rig.spawn(run, ["sh", "-c", f"cd {rig.logs}; {shell.replace('{}', command)}"])
    return job


def jobs_with_a_pace(rig, count=1, seconds=90):
    def found():
        jobs = [job for job in rig.status()["jobs"] if job["usual_steps_per_second"]]
        return jobs if len(jobs) == count else time.sleep(0.3)

    return sorted(rig.wait(found, seconds), key=lambda job: job["name"])


def is_near_the_truth(shown, job):
    return 0 <= job.truth()[0] - shown["step"] <= 4 * shown["steps_per_second"]


def test_a_printed_line_gives_a_hang_a_nan_and_a_crash_and_its_text_goes_nowhere(rig):
    rig.start_daemon()
    job = start(rig, prefix=f"token={SECRET} ")
    (shown,) = jobs_with_a_pace(rig)
    assert (shown["name"], shown["run"], rig.status()["runs"]) == ("app_run.py in logs", "", [])
    assert is_near_the_truth(shown, job)
    assert rig.metric("tfwatchd_run_step", run="", pid=str(shown["pid"])) >= shown["step"]

    for told, step in enumerate(["hang", "", "nan", "crash"], 1):
        job.do(step=step)
        rig.wait_for_alerts(told)
    rig.wait_for_alerts(5)
    fired = {each["labels"]["alertname"]: each for each in rig.receiver.alerts if each["status"] == "firing"}
    assert list(fired) == ["TrainingStalled", "LossNotFinite", "TrainingDied"]
    for alert in fired.values():
        assert (alert["labels"]["name"], alert["labels"]["pid"]) == (shown["name"], str(shown["pid"]))
        assert alert["annotations"]["summary"].startswith(f"app_run.py in logs (pid {shown['pid']}) ")

    pages = [get(f"{rig.url}/{path}") for path in ("metrics", "api/v1/status", "api/v1/incidents")]
    rig.daemon.send_signal(signal.SIGTERM)
    rig.daemon.wait(30)
    stored = [path for path in (rig.folder / "state").rglob("*") if path.is_file()]
    unpacked = subprocess.run(["zcat", "-f", *stored], capture_output=True, check=False).stdout
    assert b"app_run.py" in unpacked
    assert SECRET.encode() not in b"".join([*pages, unpacked, rig.output().encode(), repr(fired).encode()])


def test_output_is_found_behind_pipes_and_in_files_that_a_job_holds(rig):
    rig.start_daemon()
    jobs = [
        start(rig, "{} >/dev/null 2>&1", "a", logs_to=["file"]),
        start(rig, "{} >/dev/null 2>&1", "b", logs_to=["held_table"]),
        start(rig, "{} 2>&1 | cat | tee c.txt >/dev/null", "c"),
        start(rig, "{}", "d", logs_to=["print", "bar", "table"]),
    ]
    rig.wait(lambda: len(rig.status()["runs"]) == 2)
    shown = jobs_with_a_pace(rig, 4)
    assert [each["run"] for each in shown] == ["", str(rig.logs / "b"), "", str(rig.logs / "d")]
    assert all(map(is_near_the_truth, shown, jobs))
    assert len(rig.status()["verdicts"]) == 4
    assert [line.split()[1] for line in (rig.logs / "c.txt").read_text().splitlines()[:30]] == list(
        map(str, range(1, 31))
    )

    jobs[3].do(step="hang")
    assert rig.wait_for_alerts(1)["labels"]["run"] == str(rig.logs / "d")
    rig.watch(3)
    assert len(rig.receiver.alerts) == 1


def test_two_jobs_in_one_folder_each_get_their_own_table_also_after_a_restart(rig):
    rig.start_daemon()
    jobs = [start(rig, run=run, logs_to=["table"], step_seconds=0.04 + 0.03 * (run == "a")) for run in "ab"]
    assert [each["run"] for each in jobs_with_a_pace(rig, 2)] == [str(job.logdir) for job in jobs]
    jobs[1].do(step="hang")
    assert rig.wait_for_alerts(1)["labels"]["name"] == "app_b.py in logs"

    rig.daemon.send_signal(signal.SIGTERM)
    rig.daemon.wait(30)
    rig.start_daemon()
    rig.watch(4)
    jobs[1].do(step="crash")
    rig.wait(lambda: "TrainingDied" in str(rig.receiver.story))


def test_a_table_that_a_parent_writes_from_a_thread_is_still_its_own(rig):
    code = """
import subprocess, sys, threading, time
subprocess.Popen([sys.executable, "-c", "import time; time.sleep(99)"])
def write():
    table = open("metrics.csv", "w", 1)
    table.write("step,loss\\n")
    for step in range(9999):
        table.write(f"{step},1.5\\n"), sum(range(10**5)), time.sleep(0.04)
threading.Thread(target=write).start()
"""
    rig.start_daemon()
    job = rig.spawn("job", [sys.executable, "-c", code], cwd=rig.logs)
    assert [each["pid"] for each in jobs_with_a_pace(rig)] == [job.pid]


def test_bars_with_no_framework_data_sets_and_a_shared_console_make_no_job(rig):
    rig.start_daemon()
    rows = "import time\nf = open('data.csv', 'w', 1); f.write('step,type,amount\\n')\nfor n in range(9999):"
    rows += " f.write(f'{n},CASH,9.5\\n'); sum(range(10**5)); time.sleep(0.02)"
    rig.spawn("data", [sys.executable, "-c", rows], cwd=rig.logs)
    rig.spawn("shell", ["sh", "-c", "n=0; while sleep 0.05; do echo step $((n += 1)) loss 1; done"], cwd=rig.logs)
    jobs = [start(rig, run="bar", logs_to=["bar"]), *(start(rig, "exec {} >>nohup.out 2>&1", run) for run in "ab")]
    rig.wait(lambda: all(job.truth()[0] > 150 for job in jobs))
    assert (rig.status()["verdicts"], rig.receiver.alerts) == ([], [])


@pytest.mark.skipif(not shutil.which("tmux"), reason="no tmux")
def test_a_tmux_pane_is_read_and_its_keys_stay_the_jobs(rig):
    socket = tempfile.mkdtemp(prefix="tmux") + "/socket"  # a socket's path must be short
    rig.on_close(shutil.rmtree, os.path.dirname(socket))
    rig.on_close(subprocess.run, ["tmux", "-S", socket, "kill-server"], check=False)
    rig.start_daemon()
    job = start(rig, f"exec tmux -S {socket} -f /dev/null new-session -d {{}}")
    assert is_near_the_truth(jobs_with_a_pace(rig)[0], job)
    job.do(step="input")
    rig.wait(lambda: rig.status()["jobs"][0]["waits_for"])
    job.do(step="hang")
    subprocess.run(["tmux", "-S", socket, "send-keys", "Enter"], check=True)
    before = job.truth()[0]
    rig.wait(lambda: job.truth()[0] > before or not rig.status()["jobs"][0]["waits_for"])
    assert rig.wait_for_alerts(1)["labels"]["alertname"] == "TrainingStalled"


def test_with_no_logdir_ranks_under_torchrun_are_one_job_and_its_launcher_is_none(rig):
    rig.isolate()
    rig.start_daemon(discover=True)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    job = start(
        rig,
        python=[*launcher, "--master-port", free_port(), "--tee=3", f"--log-dir={rig.folder}"],
        imports=["torch"],
        rank1={"counter": str(rig.folder / "rank1.counter")},
    )
    (shown,) = jobs_with_a_pace(rig, seconds=180)
    assert (len(shown["ranks"]), len(rig.status()["jobs"])) == (2, 1)
    assert is_near_the_truth(shown, job)


def test_status_and_doctor_say_where_no_progress_can_be_read(rig, driver):
    rig.start_daemon(QUICK)
    start(rig, "{} >/dev/null 2>&1", script="main", imports=["torch"])
    (advice,) = rig.wait(lambda: rig.status()["advice"] or time.sleep(1), 90)
    assert advice["name"] == "no_progress"
    for command in ("status", "doctor"):
        shown = subprocess.run(
            [TFWATCHD, command, "--listen", rig.url.removeprefix("http://")],
            capture_output=True,
            env=rig.environment,
            check=False,
        )
        assert b"main_run.py in logs" in shown.stdout
        assert b"2>&1 | tee train.log" in shown.stdout
