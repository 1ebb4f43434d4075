"""A death under exec is delivered once, whoever dies and whatever the receiver first answers."""

import json
import os
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.rig import REPOSITORY, TFWATCHD, patched

JOB = [sys.executable, REPOSITORY / "tests/trainers/stressed.py", "crashes_on_request"]
DIED = ("firing", "TrainingDied", "crashed")
IMPATIENT = patched("import tfwatchd.daemon.journal as j", "j.GUEST_RETRY_SECONDS = 1")


def wrapped(rig, *job, program=(TFWATCHD,)):
    return [*program, "exec", "--webhook", rig.receiver.url, "--", *job]


def refuse(rig, count):
    rig.receiver.answers[:] = [(503, {})] * count


def unsent(rig):
    return list((rig.folder / "state").glob("**/unsent/*/*"))


def accounts(rig):
    return json.loads(subprocess.check_output([TFWATCHD, "report", "--json"], env=rig.environment))["jobs"]


def start_beside_a_daemon(rig, *, state, program=(TFWATCHD,), daemon=(TFWATCHD,)):
    rig.start_daemon(program=daemon)
    environment = rig.environment | {"XDG_STATE_HOME": str(rig.folder / state)}
    job = rig.spawn("job", wrapped(rig, *JOB, program=program), cwd=rig.logs, env=environment)
    rig.wait(lambda: any(job["step"] for job in rig.status()["jobs"]))
    return job


def test_of_100_crashes_on_busy_cores_with_a_third_of_requests_refused_none_is_lost_or_sent_twice(rig):
    draw = random.Random(1)
    rig.receiver.answers[:] = [(draw.choice([200, 200, 503]), {}) for _ in range(1000)]

    def crash(number):
        folder = rig.folder / f"trial{number}"
        folder.mkdir()
        # Most die at once, and some live long enough to be seen training.
        script = f"import time\nfor n in range({0 if number % 5 else 80}): print(f'step {{n}} loss 1.5', flush=True)"
        job = [sys.executable, "-S", "-c", f"{script}; sum(range(100_000)); time.sleep(0.05)\nraise KeyError"]
        return rig.spawn(folder.name, wrapped(rig, *job), cwd=folder).wait(120)

    for number in range(os.cpu_count()):
        rig.spawn(f"load{number}", ["sh", "-c", "while :; do :; done"])
    with ThreadPoolExecutor(12) as pool:
        assert set(pool.map(crash, range(100))) == {1}
    deaths = [alert["labels"]["name"].split()[-1] for alert in rig.receiver.alerts]
    assert (sorted(deaths), set(rig.receiver.story)) == (sorted(f"trial{number}" for number in range(100)), {DIED})
    assert (len(rig.receiver.requests) > 130, unsent(rig)) == (True, [])


def test_a_death_that_cannot_be_delivered_in_time_is_sent_by_the_next_exec_and_by_no_later_one(rig):
    refuse(rig, 100)
    assert rig.spawn("first", wrapped(rig, "false", program=IMPATIENT)).wait(60) == 1
    assert "the next tfwatchd with this receiver sends them" in rig.output("first")
    (path,) = unsent(rig)
    assert "s3cret" not in f"{path} {path.read_text()}"
    refuse(rig, 1)
    for name in ("second", "third"):
        assert rig.spawn(name, wrapped(rig, "true")).wait(60) == 0
    assert (rig.receiver.story, unsent(rig)) == ([DIED], [])


@pytest.mark.parametrize("state", ["state", "elsewhere"])
def test_the_daemon_sends_a_death_that_takes_exec_too(rig, state):
    job = start_beside_a_daemon(rig, state=state)
    os.killpg(job.pid, signal.SIGKILL)
    rig.wait_for_alerts(1, 20)
    rig.watch(1)
    assert [alert[:2] for alert in rig.receiver.story] == [DIED[:2]]


def test_the_daemon_sends_a_death_that_takes_exec_before_it_has_opened_the_receipt(rig):
    gate = rig.folder / "gate"
    late = patched(
        "import os, time, tfwatchd.daemon.execs as e",
        "follow = e.Execs.follow",
        "def follow_late(self, snapshot, marks):",
        f"    while snapshot.jobs and not os.path.exists({str(gate)!r}): time.sleep(0.05)",
        "    follow(self, snapshot, marks)",
        "e.Execs.follow = follow_late",
    )
    job = start_beside_a_daemon(rig, state="state", daemon=late)
    os.killpg(job.pid, signal.SIGKILL)
    job.wait()
    gate.touch()
    rig.wait_for_alerts(1, 20)
    rig.watch(1)
    assert [alert[:2] for alert in rig.receiver.story] == [DIED[:2]]


def test_the_daemon_does_not_repeat_a_death_that_exec_has_delivered(rig):
    job = start_beside_a_daemon(rig, state="elsewhere")
    refuse(rig, 2)
    (rig.logs / "crash").touch()
    assert job.wait(60) == 1
    rig.wait(lambda: rig.status()["alerts"])
    rig.watch(2)
    assert rig.receiver.story == [DIED]


def test_a_death_arrives_once_if_exec_is_killed_while_it_retries(rig):
    job = start_beside_a_daemon(rig, state="state")
    refuse(rig, 100)
    (rig.logs / "crash").touch()
    rig.wait(lambda: rig.receiver.requests and rig.status()["alerts"])
    os.killpg(job.pid, signal.SIGKILL)
    job.wait()
    refuse(rig, 0)
    rig.wait(lambda: rig.receiver.story and not unsent(rig))
    rig.watch(1)
    assert rig.receiver.story == [DIED]


def test_a_daemon_takes_none_of_execs_processes_for_a_job(rig, driver):
    rig.start_daemon()
    command = " ".join(map(str, wrapped(rig, *JOB)))
    rig.spawn("job", ["bash", "-c", f"sleep 600 & {command} 2>&1 | tee log"], cwd=rig.logs)
    rig.wait(lambda: any(job["step"] for job in rig.status()["jobs"]))
    rig.watch(4)
    assert [job["name"] for job in rig.status()["jobs"]] == ["stressed.py in logs"]


def test_a_daemon_that_starts_meanwhile_leaves_execs_account_as_it_is(rig):
    job = rig.spawn("job", wrapped(rig, *JOB))
    rig.wait(lambda: any(rig.folder.glob("state/**/state.db")) and accounts(rig))
    rig.start_daemon(program=patched("import tfwatchd.core.accounts.ledger as l", "l.GONE_SECONDS = 3"))
    (rig.folder / "crash").touch()
    job.wait(60)
    (account,) = accounts(rig)
    rig.watch(4)
    rig.stop_daemon()
    assert (account["outcome"], accounts(rig)) == ("died", [account])
