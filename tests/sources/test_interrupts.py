"""An exit that answers Ctrl-C or a requeue is no crash, whatever its status."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time

import pytest

from tests.sources.test_jobs import event_file, jobs  # noqa: F401
from tests.support.waiting import wait_for
from tfwatchd.sources.linux.table import ProcessTable

JOB = """
import signal, sys, time
signal.signal(signal.SIGINT, lambda *_: exec(sys.argv[2]))
log = open(sys.argv[1], "a")
open(sys.argv[1] + ".ready", "w").close()
time.sleep(60)
"""
AS_LIGHTNING = "print('Detected KeyboardInterrupt, attempting graceful shutdown ...'); sys.exit(1)"


def ending(jobs, file, interrupt):  # noqa: F811
    # A look that comes too early is repeated only after a second.
    wait_for(lambda: os.path.exists(f"{file.path}.ready"))
    (job,) = wait_for(lambda: jobs.poll(ProcessTable(), [file._replace(size=int(time.time() * 10))]).jobs)
    interrupt(job.pid)
    (ended,) = wait_for(lambda: jobs.poll(ProcessTable(), [file]).exits)
    return bool(ended.wait_status), ended.asked_to_stop


@pytest.mark.parametrize(
    ("handler", "output", "to_all", "expected"),
    [
        (AS_LIGHTNING, "> out 2>&1", False, True),
        ("print('Exiting gracefully after preemption/timeout.'); sys.exit(-1)", "> out 2> errors", False, True),
        ("print('KeyboardInterrupt', flush=True); 1 / 0", "> out 2>&1", False, False),
        ("sys.exit(1)", "2>&1 | env --default-signal=INT tee out", True, True),
        ("1 / 0", "2>&1 | tee out", False, False),
    ],
)
def test_only_a_job_that_shows_it_was_asked_to_stop(tmp_path, jobs, handler, output, to_all, expected):  # noqa: F811
    file = event_file(tmp_path)
    command = f"trap true INT; {shlex.join([sys.executable, '-c', JOB, file.path, handler])} {output}; sleep 60"
    shell = subprocess.Popen(["bash", "-c", command], cwd=tmp_path, start_new_session=True)
    try:
        assert ending(jobs, file, lambda pid: os.kill(-shell.pid if to_all else pid, signal.SIGINT)) == (True, expected)
    finally:
        os.killpg(shell.pid, signal.SIGKILL)
        shell.wait()


@pytest.mark.skipif(not shutil.which("tmux"), reason="no tmux")
def test_ctrl_c_in_a_tmux_pane(tmp_path, jobs):  # noqa: F811
    file = event_file(tmp_path)
    command = f"trap true INT; {shlex.join([sys.executable, '-c', JOB, file.path, AS_LIGHTNING])}; sleep 60"
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        tmux = ["tmux", "-S", f"{folder}/socket", "-f", "/dev/null"]
        subprocess.run([*tmux, "new-session", "-d", "bash", "-c", command], check=True)
        try:
            assert ending(jobs, file, lambda _: subprocess.run([*tmux, "send-keys", "C-c"], check=True)) == (True, True)
        finally:
            subprocess.run([*tmux, "kill-server"], check=True)
