"""Where a process's output is looked for, when it goes to a container's runtime or to Slurm."""

import os
import shutil
import subprocess
import sys

import psutil

from tests.support.waiting import wait_for
from tfwatchd.core.frame import Owner
from tfwatchd.sources.jobs.identities import Identities, Identity
from tfwatchd.sources.linux import processes
from tfwatchd.sources.runs.finding import consoles

CONTAINER = "0123456789ab"


def test_a_containers_log_is_read_only_for_output_that_goes_there(rig, monkeypatch):
    (log := rig.folder / f"pod_default_trainer-{CONTAINER}cdef.log").touch()
    monkeypatch.setattr(consoles, "CONTAINER_LOGS", (f"{rig.folder}/*-{{id}}*.log",))
    user = [] if os.geteuid() == 0 else ["--user", "--map-root-user"]
    command = [
        "unshare",
        *user,
        "--pid",
        "--fork",
        "--kill-child",
        "sh",
        "-c",
        "sleep 60 & sleep 61 >/dev/null 2>&1 & wait",
    ]
    runtime = rig.spawn("runtime", command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

    def sleepers():
        found = [each for each in psutil.Process(runtime.pid).children(recursive=True) if each.name() == "sleep"]
        return sorted(found, key=lambda each: each.cmdline()) if len(found) == 2 else None

    identity = Identity(os.geteuid(), Owner(container=CONTAINER))
    logged, apart = (
        consoles.of(processes.read_stat(p.pid), identity, Identities()) for p in wait_for(sleepers, 30, str)
    )
    assert [each.path for each in logged.container_logs] == [str(log)]
    assert (apart.container_logs, apart.unreadable) == ((), "/dev/null")


def test_a_slurm_tasks_output_is_read_where_its_srun_writes_it(rig):
    shutil.copy(shutil.which("sleep"), rig.folder / "srun")
    for job in ("7", "8"):
        rig.spawn(f"slurm-{job}", [rig.folder / "srun", "60"], env={"SLURM_JOB_ID": job})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    task = rig.spawn("task", [sys.executable, "-c", "input()"], env={"SLURM_JOB_ID": "8"}, **pipes)
    stat, identities = processes.read_stat(task.pid), Identities()
    found = consoles.of(stat, wait_for(lambda: identities.of(stat), 30, str), identities)
    assert [each.target for each in found.files] == [str(rig.folder / "slurm-8.log")]


def test_a_ranks_output_is_read_where_its_mpirun_writes_it(rig):
    shutil.copy(shutil.which("sh"), rig.folder / "prterun")
    mpirun = rig.spawn("mpirun", [rig.folder / "prterun", "-c", "sleep 60 >/dev/null 2>&1 & wait"])
    (rank,) = wait_for(lambda: [p for p in psutil.Process(mpirun.pid).children() if p.name() == "sleep"], 30, str)
    found = consoles.of(processes.read_stat(rank.pid), Identity(), Identities())
    assert [each.target for each in found.files] == [str(rig.folder / "mpirun.log")]
