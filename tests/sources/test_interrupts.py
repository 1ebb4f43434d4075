"""An exit that answers Ctrl-C or a requeue is no crash, whatever its status."""

import signal
import subprocess
import sys
import time

import pytest

from tests.sources.test_jobs import event_file, jobs  # noqa: F401
from tests.support.waiting import wait_for

JOB = """
import signal, sys, time
signal.signal(signal.SIGINT, signal.{})
signal.signal(signal.SIGUSR2, lambda *_: exec(sys.argv[2]))
log = open(sys.argv[1], "a")
time.sleep(60)
"""
IGNORES = "signal.signal(signal.SIGINT, signal.SIG_IGN); time.sleep(1.5); sys.exit(1)"


@pytest.mark.parametrize(
    ("handler", "to_a_file", "ending", "expected"),
    [
        ("default_int_handler", False, IGNORES, True),
        ("SIG_IGN", False, IGNORES, False),  # as under nohup
        ("default_int_handler", False, "time.sleep(1); 1 / 0", False),
        ("default_int_handler", True, "print('Detected KeyboardInterrupt, attempting'); sys.exit(1)", True),
        ("default_int_handler", True, "print('Exiting gracefully after preemption/timeout.'); sys.exit(-1)", True),
        ("default_int_handler", True, "print('KeyboardInterrupt' + 99 * '\\nstep'); 1 / 0", False),
    ],
)
def test_only_a_job_that_shows_it_was_asked_to_stop(tmp_path, jobs, handler, to_a_file, ending, expected):  # noqa: F811
    file = event_file(tmp_path)
    with (tmp_path / "out").open("w") as out:
        output = out if to_a_file else subprocess.DEVNULL
        job = subprocess.Popen(
            [sys.executable, "-c", JOB.format(handler), file.path, ending], stdout=output, stderr=output
        )
    wait_for(lambda: jobs.poll([file._replace(size=int(time.time() * 10))]).jobs)
    time.sleep(0.5)  # for one sample of its handlers
    job.send_signal(signal.SIGUSR2)
    assert job.wait(30) > 0
    (ended,) = wait_for(lambda: jobs.poll([file]).exits)
    assert ended.asked_to_stop is expected
