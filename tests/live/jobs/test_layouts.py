"""Real jobs on stand-in GPUs, as they get started on real hosts, beside a daemon that is told nothing about them."""

import json
import re
import sys

import pytest

from tests.live.jobs.hosts import add_gpus, alerts_of, wait_for_alert, wait_for_job, wait_for_pace
from tests.support import layouts
from tests.support.rig import QUICK, patched

# Each has a trainer, and says whether its logs are mounted from the host. PyTorch holds no descriptor of its log.
CONTAINERS = {
    "torch_private": ("torch_loader", False),
    "torch_mounted": ("torch_loader", True),
    "bare_private": ("bare_loop", False),
    "bare_mounted": ("bare_loop", True),
}
GPUS = {name: index for index, name in enumerate([*CONTAINERS, "behind_tee", "no_log", "unread", "twin"])}
# A container's files go before its process has, and PyTorch can take seconds to exit. No test here plants a stall
# or a dead log, so those keep their default times.
SETTINGS = re.sub(r"(stall|blind)_seconds = .*", "", QUICK)
# It gives up sooner on a job that shows no progress.
TFWATCHD = patched("t.sources.runs.finding.unread.MIN_AGE_SECONDS = 8")


@pytest.fixture(scope="module")
def gpus(host, nvml_library):
    return add_gpus(host, nvml_library, len(GPUS))


@pytest.fixture(scope="module")
def jobs(host, gpus):
    host.isolate()
    host.start_daemon(SETTINGS, discover=True, program=TFWATCHD)
    jobs = {}

    def start(trainer, name, **options):
        jobs[name] = host.start_trainer(trainer, name, **{"gpu": GPUS.get(name), "step_seconds": 0.1} | options)

    for name, (trainer, is_mounted) in CONTAINERS.items():
        mounts = ["--bind", host.logs, "/mnt/logs"] if is_mounted else []
        prefix = layouts.container(*mounts, hostname=name.replace("_", "-"))
        start(trainer, name, prefix=prefix, logdir=f"/mnt/logs/{name}")
    for name in ("first", "second"):
        start("bare_loop", name, prefix=layouts.container(), logdir="/mnt/logs/twin", gpu=GPUS["twin"])
    secrets = ["env", "WANDB_API_KEY=s3cret-key", "SLURM_JOB_ID=4242"]
    tee = ["sh", "-c", '"$@" 2>&1 | tee out >/dev/null', "sh"]
    start("bare_loop", "behind_tee", prefix=[*secrets, *tee], python=[sys.executable, "-Xs3cret-argument"])
    start("bare_loop", "no_log", logs=False)
    silenced = ["sh", "-c", 'exec "$@" >/dev/null 2>&1', "sh"]
    start("plain_loop", "unread", prefix=silenced, alias="main.py", logs_to=["print"], imports=["torch"])
    for name in [*CONTAINERS, "behind_tee"]:
        wait_for_pace(host, name)
    return jobs


def test_no_argument_or_variable_of_a_job_is_served(host, jobs):
    assert host.metric("tfwatchd_job_info", slurm_job="4242")
    assert "s3cret" not in json.dumps(host.status()) + host.output()


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_job_in_a_container_is_found_and_its_crash_reported(host, jobs, name):
    assert wait_for_job(host, name)["gpus"] == [GPUS[name]]

    jobs[name].do(step="crash")

    alert = wait_for_alert(host, name)
    _, is_mounted = CONTAINERS[name]
    run = str(jobs[name].logdir) if is_mounted else f"/mnt/logs/{name}"
    assert (alert["alertname"], alert["cause"], alert["run"]) == ("TrainingDied", "crashed", run)


def test_two_containers_with_one_path_and_one_pid_are_two_runs(host, jobs):
    def job_keys():
        return {run["job_key"] for run in host.status()["runs"] if run["step"] and "/twin" in run["run"]} - {None}

    host.wait(lambda: len(job_keys()) == 2)


def test_a_job_with_no_log_is_found_on_its_gpu(host, jobs):
    (job,) = [job for job in host.status()["jobs"] if job["gpus"] == [GPUS["no_log"]]]

    host.wait(lambda: host.metric("tfwatchd_run_state", run="", pid=str(job["pid"]), state="running"))


def test_a_device_side_assert_behind_tee_is_the_jobs_own_and_its_text_stays_private(host, gpus, jobs):
    gpus.set(f"xid{GPUS['behind_tee']}", xid=43)
    jobs["behind_tee"].do(step="crash", error="CUDA error: device-side assert triggered by a hidden label")

    alert = wait_for_alert(host, "behind_tee")

    assert (alert["alertname"], alert["cause"], alert["reason"]) == ("TrainingDied", "crashed", "cuda_error")
    assert f"GPU {GPUS['behind_tee']} reported Xid 43" in alert["evidence"]
    host.watch(2)
    assert len(alerts_of(host, "behind_tee")) == 1
    assert "GpuFault" not in str(host.receiver.story)
    assert "hidden" not in str(host.receiver.alerts)


def test_status_and_doctor_say_where_no_progress_can_be_read(host, jobs):
    def advice():
        return [entry["name"] for entry in host.status()["advice"] if "main.py" in entry["summary"]]

    assert host.wait(advice, 90) == ["no_progress"]
    for name in ("status", "doctor"):
        host.spawn(name, [*TFWATCHD, name, "--listen", host.url.removeprefix("http://")]).wait(60)
        shown = host.output(name)
        assert f"main.py in {host.folder.name}" in shown
        assert "2>&1 | tee train.log" in shown
