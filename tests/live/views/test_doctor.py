"""`doctor` on this host, and the advice on how a job was set up."""

import json
import os
import subprocess
from dataclasses import replace

import pytest

from tests.support import layouts, nvml
from tests.support.logs import INSTANT, Diverging
from tests.support.rig import TFWATCHD, free_port
from tests.support.story import GIB, MIB, Story
from tfwatchd.cli import checks
from tfwatchd.core.frame import ThreadReading, Wait
from tfwatchd.daemon.settings import Settings
from tfwatchd.sources.linux import kernel, mounts
from tfwatchd.sources.linux.mounts import Mount


def doctor(rig, *flags):
    listen = rig.url.removeprefix("http://") if rig.url else f"127.0.0.1:{free_port()}"
    command = [TFWATCHD, "doctor", rig.logs, "--listen", listen, *flags]
    return subprocess.run(command, env=rig.environment, capture_output=True, text=True, check=False)


def test_a_driver_mismatch_and_a_failing_receiver_are_named_with_their_fixes(driver, rig):
    driver.set("driver", init_error=nvml.VERSION_MISMATCH)
    rig.receiver.answers = [(503, {})] * 1000
    rig.start_daemon(INSTANT.format(""))
    Diverging(rig).diverges()
    rig.wait(lambda: rig.status()["receivers"][0]["problem"])
    done = doctor(rig)
    assert (done.returncode, done.stderr) == (1, "tfwatchd: these do not work: nvml, receivers\n")
    assert "Fix: The driver was upgraded while it was loaded." in done.stdout
    assert "fail  receivers: webhook: 503" in done.stdout


def test_a_real_job_with_too_many_workers_and_a_tiny_shm_gets_advice(rig):
    prefix = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    prefix += layouts.container("--size", str(64 * MIB), "--tmpfs", "/dev/shm")
    job = rig.start_trainer("torch_loader", prefix=prefix, workers=3)
    rig.wait(lambda: any(path.stat().st_size > 1000 for path in job.logdir.glob("*")), 120)
    done = doctor(rig, "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, [each["name"] for each in report["advice"]]) == (0, ["too_many_workers", "small_shm"])
    assert {each["name"] for each in report["checks"]} >= {
        "logs",
        "processes",
        "exit statuses",
        "cgroups",
        "nvml",
        "state",
    }


def test_hidepid_a_network_mount_and_few_watches_are_noted(monkeypatch, tmp_path):
    table = [Mount("0:1", "/", "/", "nfs4", "rw"), Mount("0:2", "/", "/proc", "proc", "rw,hidepid=invisible")]
    read = kernel.read_or_empty
    files = {"/proc/self/status": "CapEff:\t0000000000000000\n", "/proc/sys/fs/inotify/max_user_watches": "8192\n"}
    monkeypatch.setattr(mounts, "read", lambda *_: table)
    monkeypatch.setattr(kernel, "read_or_empty", lambda path: files.get(path) or read(path))
    snapshot = Story().trains(seconds=3).snapshot
    found = " ".join(each.detail for each in checks.of_sources(Settings((str(tmp_path),), discover=False), snapshot))
    assert all(words in found for words in ("is on nfs4", "hidepid", "only 8,192 folders"))


def advice(story):
    return [each.name for each in story.snapshot.advice]


def test_a_healthy_job_gets_no_advice_and_one_near_its_limit_does():
    assert advice(Story(loader_process=True).trains(minutes=1)) == []
    assert advice(Story().trains(seconds=30, leak=0.22 * GIB)) == ["memory_near_limit"]


@pytest.mark.parametrize(("throttled", "expected"), [(0.9, ["crowded_threads"]), (0, [])])
def test_a_pool_that_is_sized_for_the_host_is_advice_once_its_threads_wait(throttled, expected):
    class Crowded(Story):
        def _job(self, scene):
            job = super()._job(scene)
            pool = (ThreadReading(200 + each, job.pid, Wait.RUNNING, 0.03 * self.now) for each in range(64))
            return replace(job, threads=(*job.threads, *pool))

    assert advice(Crowded(throttled=throttled).trains(minutes=1)) == expected


def test_bash_completes_commands_and_flags():
    script = subprocess.check_output([TFWATCHD, "completion", "bash"], text=True)
    ask = 'COMP_WORDS=(tfwatchd {}); COMP_CWORD={}; _shtab_tfwatchd; echo "${{COMPREPLY[@]}}"\n'
    answer = subprocess.check_output(
        ["bash"], input=script + ask.format("ins", 1) + ask.format("run --w", 2), text=True
    )
    assert answer.split() == ["inspect", "--webhook"]
