"""Real jobs under exec: what it reports, and when it starts them again."""

import contextlib
import json
import subprocess
import sys

import psutil
import pytest

from tests.support import layouts
from tests.support.rig import QUICK, REPOSITORY, TFWATCHD, patched
from tests.support.terminal import Terminal

JOB = REPOSITORY / "tests/trainers/resuming.py"


def command(rig, restarts, *arguments, python=(sys.executable,), program=(TFWATCHD,), grace=2):
    (rig.folder / "exec.toml").write_text(f"restart_seconds = {grace}\n{QUICK}")
    flags = ["--config", rig.folder / "exec.toml", "--restarts", str(restarts), "--webhook", rig.receiver.url]
    return [*program, "exec", *flags, "--", *python, JOB, *map(str, arguments)]


def stored(rig, what):
    return json.loads(subprocess.check_output([TFWATCHD, what, "--json"], env=rig.environment))


def attempts(folder):
    return list(map(int, (folder / "attempts").read_text().split()))


def left_behind(rig):
    found = []
    for each in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            found += [each.cmdline()] if each.cwd() == str(rig.folder) else []
    return found


@pytest.mark.parametrize(("framework", "python"), [("lightning", [sys.executable]), ("torchrun", layouts.torchrun(2))])
def test_a_real_job_that_hangs_resumes_and_finishes(rig, framework, python):
    terminal = Terminal(rig, command(rig, 1, framework, "hang", 270, 350, 1, python=python))
    assert terminal.end(240) == 0, terminal.shown[-3000:]
    assert (attempts(rig.folder), left_behind(rig)) == ([0, 250], [])
    assert [each[:2] for each in rig.receiver.story] == [("firing", "TrainingStalled"), ("resolved", "TrainingStalled")]
    (incident,) = stored(rig, "incidents")["incidents"]
    assert incident["actions"] == ["exec ended the job and started it again (restart 1 of 1)."]
    assert "in work (resuming.py:" in incident["where"]
    assert rig.receiver.alerts[1]["annotations"]["action"] == incident["actions"][0]
    assert b"and 1 restart. " in terminal.shown.rpartition(b"tfwatchd: ")[2]


def test_a_job_that_ignores_sigterm_and_its_orphan_are_ended_and_a_daemon_beside_it_sends_nothing_twice(rig, driver):
    rig.start_daemon()
    program = patched("import tfwatchd.wrapper.parent as p", "p.TERM_SECONDS = 1")
    job = rig.spawn(
        "job",
        # The daemon may wait 4 s for stacks before it alerts.
        command(rig, 1, "plain", "stubborn", 140, 200, 1, program=program, grace=6),
        cwd=rig.logs,
        stdout=subprocess.DEVNULL,
    )
    rig.wait(lambda: rig.status()["alerts"], 60)
    orphan = next(each for each in psutil.Process(job.pid).children() if each.name() == "sleep")
    assert (job.wait(60), attempts(rig.logs), orphan.is_running()) == (0, [0, 100], False)
    rig.watch(2)
    assert [each[:2] for each in rig.receiver.story] == [("firing", "TrainingStalled"), ("resolved", "TrainingStalled")]
    assert sorted(each["outcome"] for each in stored(rig, "report")["jobs"]) == ["finished", "stalled"]


def test_it_gives_up_when_restarts_get_no_further(rig):
    job = rig.spawn("job", command(rig, 9, "plain", "crash", 90, 200, 9))
    assert (job.wait(90), attempts(rig.folder)[0], len(attempts(rig.folder)) in (3, 4, 5)) == (1, 0, True)
    assert "did not start it again: the last 2 restarts got no further than step" in rig.output("job")
    assert rig.receiver.story[-1] == ("firing", "TrainingDied", "crashed")


def test_it_never_restarts_a_job_that_has_diverged(rig):
    job = rig.spawn("job", command(rig, 9, "plain", "nan", 120, 200, 9))
    assert (job.wait(60), attempts(rig.folder)) == (1, [0])
    assert "did not start it again: its loss is not finite" in rig.output("job")


def test_with_no_restart_left_a_stalled_job_is_ended_and_the_ancestor_reads_its_stacks(rig):
    program = patched("import tfwatchd.wrapper.ancestor as a", "a.is_needed = lambda: True")
    job = rig.spawn("job", command(rig, 1, "plain", "hang", 190, 300, 2, program=program))
    assert (job.wait(90), attempts(rig.folder)) == (124, [0, 150])
    assert "is in work (resuming.py:" in rig.output("job")
