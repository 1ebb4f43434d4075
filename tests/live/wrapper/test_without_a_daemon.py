"""`status`, `explain` and `top` beside `exec`, on a network of their own where no daemon answers."""

import json
import os
import signal
import subprocess
import sys

from tests.support.rig import REPOSITORY, TFWATCHD
from tests.support.terminal import Terminal

JOB = [sys.executable, "-S", REPOSITORY / "tests/trainers/ends.py"]


def test_they_find_each_job_under_exec_and_how_it_ended(rig):
    user = [] if os.geteuid() == 0 else ["--user", "--map-root-user"]
    setup = "ip link set lo up && echo ready && exec sleep 1d"
    holder = rig.spawn("network", ["unshare", *user, "--net", "sh", "-c", setup])
    rig.wait(lambda: "ready" in rig.output("network"))
    inside = ["nsenter", f"--target={holder.pid}", *(user and ["--user", "--preserve-credentials"]), "--net", TFWATCHD]
    rig.environment |= {"TFWATCHD_INTERVAL": "0.5", "TERM": "xterm"}

    def ask(*words):
        return subprocess.run([*inside, *words], env=rig.environment, capture_output=True, text=True, check=False)

    def shown():
        return json.loads(ask("status", "--json").stdout or '{"jobs": []}')

    for command in ("status", "explain"):
        nothing = ask(command)
        assert (nothing.returncode, nothing.stdout, nothing.stderr.count("\n")) == (1, "", 1)
        assert "tfwatchd exec -- COMMAND" in nothing.stderr

    jobs = {}
    for how in ("crashes", "finishes", "is_cancelled"):
        (rig.folder / how).mkdir()
        jobs[how] = rig.spawn(how, [*inside, "exec", "--", *JOB, how], cwd=rig.folder / how)
    rig.wait(lambda: sum(bool(job["step"]) for job in shown()["jobs"]) == 3, 90)
    status, explained = ask("status"), ask("explain", "finishes")
    print(status.stdout, status.stderr, explained.stdout)
    assert (status.returncode, [how in status.stdout for how in jobs]) == (1, [True] * 3)
    assert (explained.returncode, "finishes" in explained.stdout, "crashes" in explained.stdout) == (0, True, False)
    assert ask("status", "--listen", "127.0.0.1:9606").stdout == ""

    os.killpg(jobs["is_cancelled"].pid, signal.SIGKILL)
    (rig.folder / "crashes/end").touch()
    jobs["crashes"].wait(60)
    assert sorted(verdict["state"] == "died" for verdict in shown()["verdicts"]) == [False, True]

    top = Terminal(rig, [*inside, "top"], columns=200)
    top.wait("in crashes")
    top.wait("in finishes")
    top.type("q")
    assert top.end() == 0

    (rig.folder / "finishes/end").touch()
    jobs["finishes"].wait(60)
    print(ask("status").stdout)
    assert sorted(verdict["state"] for verdict in shown()["verdicts"]) == ["died", "finished"]


def test_a_daemon_lists_a_job_under_exec_though_it_loads_no_framework(rig):
    rig.start_daemon(discover=True)
    (rig.folder / "plain").mkdir()
    rig.spawn("plain", [TFWATCHD, "exec", "--", *JOB, "finishes"], cwd=rig.folder / "plain")
    rig.wait(lambda: any(job["name"] == "ends.py in plain" and job["step"] for job in rig.status()["jobs"]), 90)
