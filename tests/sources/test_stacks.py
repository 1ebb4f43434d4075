"""What the stacks source answers about a real stuck process when py-spy must not run, hangs or crashes."""

import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pytest

from tests.support.waiting import wait_for
from tfwatchd.core.frame.stacks import Blocker, Request
from tfwatchd.sources.jobs import trees
from tfwatchd.sources.linux import processes
from tfwatchd.sources.linux.access import DIRECT
from tfwatchd.sources.linux.cgroups import Cgroups
from tfwatchd.sources.stacks import dumps, py_spy
from tfwatchd.sources.stacks.source import Stacks


@pytest.fixture
def job():
    """It writes to a pipe that nobody reads."""
    with subprocess.Popen([sys.executable, "-S", "-c", "print('x' * 10**6)"], stdout=subprocess.PIPE) as process:
        wait_for(lambda: "pipe_write" in Path(f"/proc/{process.pid}/wchan").read_text())
        yield trees.read([processes.read_stat(process.pid)], processes.Threads(), Cgroups(), Counter(), DIRECT)
        process.kill()


@pytest.fixture
def stand_in(monkeypatch):
    """The file that runs as py-spy. Nobody's user must reach it, which it cannot under tmp_path."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        script = Path(folder, "py-spy")
        script.touch(0o755)
        monkeypatch.setattr(py_spy, "program", lambda: str(script))
        yield script


def last_dump(job, allowed):
    source = Stacks(allowed, DIRECT)
    source.ask([Request(job.key)], [job])

    def final_dumps():
        return [dump for dump in source.take().dumps if not dump.is_draft]

    (dump,) = wait_for(final_dumps)
    assert [(place.blocker, place.stack) for place in dump.places] == [(Blocker.FULL_PIPE, "")]
    return dump


def test_with_stacks_off_py_spy_never_runs_and_the_kernel_names_the_wait(job, stand_in):
    stand_in.write_text(f"#!/bin/sh\ntouch {stand_in}.ran\n")

    last_dump(job, allowed=False)

    assert os.listdir(stand_in.parent) == ["py-spy"]


def test_a_py_spy_that_hangs_is_given_up_and_the_kernel_names_the_wait(job, stand_in, monkeypatch):
    stand_in.write_text("#!/bin/sh\nexec sleep 600\n")
    monkeypatch.setattr(py_spy, "ANSWER_SECONDS", 0.1)

    assert last_dump(job, allowed=None).problem == "py-spy does not answer"


def test_a_py_spy_that_crashes_is_named_and_the_kernel_names_the_wait(job, stand_in):
    stand_in.write_text("#!/bin/sh\nkill -SEGV $$\n")

    assert "py-spy" in last_dump(job, allowed=None).problem


@pytest.mark.parametrize(("call", "within"), [("atexit.register(poll)", "exiting"), ("poll()", "other")])
def test_a_wait_in_an_exit_handler_is_part_of_exiting(tmp_path, call, within):
    script = tmp_path / "job.py"
    script.write_text(f"import atexit, time\ndef poll():\n    print(flush=True)\n    time.sleep(60)\n{call}\n")
    with subprocess.Popen([sys.executable, "-S", script], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        job = trees.read([processes.read_stat(process.pid)], processes.Threads(), Cgroups(), Counter(), DIRECT)
        (seen,) = dumps.take(job, reads_stacks=True, access=DIRECT)
        process.kill()
    assert seen.place.within == within
