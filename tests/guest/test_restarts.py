"""exec under Yama, and the recipes under real Slurm and systemd, in the guest."""

import json
import re
import sys

import pytest

from tests.lab import guest, slurm
from tests.support.rig import REPOSITORY, TFWATCHD

JOB = REPOSITORY / "tests/trainers/resuming.py"
PREAMBLE = f"""
export PYTHONDONTWRITEBYTECODE=1 PYTHONPATH={REPOSITORY}
as_ada() {{ setpriv --reuid=ada --regid=ada --clear-groups env HOME=/tmp/ada "$@"; }}
until_true() {{ for _ in $(seq 900); do eval "$1" && return; sleep 2; done; exit 1; }}
watch() {{
    printf 'logdirs = ["/tmp/ada"]\\nstate_dir = "/run/state"\\n' > /run/tfwatchd.toml
    printf '[[receivers]]\\ncommand = %s\\n' "$1" >> /run/tfwatchd.toml
    printf 'alerts = ["TrainingStalled"]\\ndelay_seconds = 5\\nmax_runs = 1\\n' >> /run/tfwatchd.toml
    {TFWATCHD} run --config /run/tfwatchd.toml 2>{guest.OUT}/daemon.log &
    until_true 'grep -q listening {guest.OUT}/daemon.log'
}}
tell() {{
    sleep 15; cp /tmp/ada/* {guest.OUT} || true
    {TFWATCHD} incidents --json --state-dir /run/state > {guest.OUT}/incidents
}}
"""
HOME = "install -d -o ada /tmp/ada; cd /tmp/ada\n"
# A rank that torchrun did not start, with a forked worker: neither could have named a reader.
FORKS = """
import itertools, multiprocessing, os, signal, time
def read_shard():
    signal.pause()
def rank():
    for step in itertools.count():
        sum(range(50_000)), time.sleep(0.1), print(f"step {step} loss 1", flush=True)
        if step == 200:
            (worker := multiprocessing.Process(target=read_shard)).start(), worker.join()
(first := multiprocessing.Process(target=rank)).start(), first.join()
"""
TOO_LONG = """
import time
for step in range(1, 20_001):
    sum(range(20_000)), time.sleep(0.2), print(f"step {step}/20000 loss 1.5", flush=True)
"""


def incidents(folder):
    return [(each["alert"], each["actions"]) for each in json.loads((folder / "incidents").read_text())["incidents"]]


def test_exec_reads_the_stacks_of_forked_processes_under_yama_without_root(tmp_path):
    (tmp_path / "job.py").write_text(FORKS)
    script = f"""
    chmod 755 /root; useradd ada; {HOME}cp {guest.OUT}/job.py .; echo 1 > /proc/sys/kernel/yama/ptrace_scope
    as_ada {TFWATCHD} exec -- {sys.executable} job.py >/dev/null 2>{guest.OUT}/told &
    until_true 'grep -q Try: {guest.OUT}/told'
    as_ada {TFWATCHD} stacks $(pgrep -nu ada -f 'python.* job.py$') || true
    """
    status, output = guest.run(PREAMBLE + script, tmp_path)
    assert (status, "permission is denied, with kernel.yama.ptrace_scope at 1" in output) == (0, True), output
    assert "is in read_shard (job.py:4)" in (tmp_path / "told").read_text()


@pytest.mark.parametrize("framework", ["plain", "torchrun", "lightning"])
def test_slurm_requeues_a_hung_job_which_resumes_and_keeps_its_first_output(tmp_path, framework):
    slurm.prepare()
    launcher = "-m torch.distributed.run --nproc-per-node=2 --master-addr=127.0.0.1" * (framework == "torchrun")
    script = f"""
    {slurm.START}{HOME}watch '["{REPOSITORY}/deploy/recipes/slurm-requeue"]'
    printf '#!/bin/sh\\nsrun {sys.executable} {launcher} {JOB} {framework} hang 270 350 1\\n' > job.sh
    as_ada sbatch --requeue --open-mode=append job.sh
    until_true 'scontrol show job 1 | grep -qE "JobState=(COMPLETED|FAILED)"'
    scontrol show job 1; echo left: $(pgrep -u ada) end
    tell
    """
    status, output = guest.run(PREAMBLE + script, tmp_path, seconds=3000)
    assert status == 0, output
    assert all(each in output for each in ("Restarts=1", "ExitCode=0:0", "left: end")), output
    assert (tmp_path / "attempts").read_text().split() == ["0", "250"]
    first_attempt, _ = (tmp_path / "slurm-1.out").read_text().split("tfwatchd: requeued after", 1)
    # In a file, Lightning's Rich bar prints nothing until training ends.
    assert ("Trainable params" if framework == "lightning" else "step 1 loss") in first_attempt
    assert incidents(tmp_path) == [
        ("TrainingStalled", ["The command slurm-requeue was run: exit status 0: requeued job 1."])
    ]


def test_a_job_is_warned_of_slurms_time_limit_and_then_ends_by_it(tmp_path):
    slurm.prepare()
    (tmp_path / "job.py").write_text(TOO_LONG)
    # Debian 12's Slurm does not set the job's end, so the script has the line that the manual gives.
    (export,) = re.findall(r"export SLURM_JOB_END_TIME=.*", (REPOSITORY / "docs/deployment.md").read_text())
    (tmp_path / "job.sh").write_text(f"#!/bin/sh\n{export}\nsrun {sys.executable} job.py\n")
    script = f"""
    {slurm.START}{HOME}cp {guest.OUT}/job.* .; watch '["/bin/true"]'
    as_ada sbatch --time=3 job.sh
    until_true 'scontrol show job 1 | grep -qE "JobState=(TIMEOUT|COMPLETED|FAILED)"'
    scontrol show job 1
    tell
    {TFWATCHD} inspect --json slurm-1.out > {guest.OUT}/inspected
    {TFWATCHD} report --json --state-dir /run/state > {guest.OUT}/report
    """
    status, output = guest.run(PREAMBLE + script, tmp_path)
    assert (status, "JobState=TIMEOUT" in output) == (0, True), output
    assert incidents(tmp_path) == [("TimeLimitSoon", [])]
    assert "will not finish before Slurm's time limit" in (tmp_path / "incidents").read_text()
    (run,) = json.loads((tmp_path / "inspected").read_text())["runs"]
    assert (run["ending"]["how"], run["ending"]["reason"]) == ("stopped", "time_limit")
    assert [job["outcome"] for job in json.loads((tmp_path / "report").read_text())["jobs"]] == ["stopped"]


def test_systemd_restarts_a_hung_service(tmp_path):
    script = f"""
    chmod 755 /root; useradd ada; {HOME}watch '["{REPOSITORY}/deploy/recipes/systemd-restart", "train-*"]'
    systemd-run --unit=train-a --uid=ada --same-dir -p StandardOutput=append:/tmp/ada/out \\
        {sys.executable} -B {JOB} plain hang 270 350 1
    until_true 'grep -q "step 350" out'
    tell
    """
    status, output = guest.run(PREAMBLE + script, tmp_path, systemd=True)
    assert (status, (tmp_path / "attempts").read_text().split()) == (0, ["0", "250"]), output
    done = "The command systemd-restart was run: exit status 0: restarted train-a.service."
    assert incidents(tmp_path) == [("TrainingStalled", [done])]
