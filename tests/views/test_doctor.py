"""What `doctor` notes about a host, and the advice on how a job was set up."""

from dataclasses import replace

import pytest

from tests.support.story import GIB, Story
from tfwatchd.cli import checks
from tfwatchd.core.frame import ThreadReading, Wait
from tfwatchd.daemon.settings import Settings
from tfwatchd.sources.linux import kernel, mounts
from tfwatchd.sources.linux.mounts import Mount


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
