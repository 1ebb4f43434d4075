"""Silences, a command's caution, and accounts, with a real daemon."""

import json
import signal
import subprocess
from functools import partial

from tests.support.logs import INSTANT, Diverging, Printing
from tests.support.rig import BRISK, REPOSITORY, get


def silence(rig, *arguments):
    done = rig.tfwatchd("silence", *arguments, "--listen", rig.address)
    return done.returncode, done.stdout + done.stderr


def actions(rig):
    return [incident["actions"] for incident in rig.incidents()]


def test_a_silence_holds_one_job_with_no_run_across_a_restart_until_it_is_ended(rig):
    job, other = Printing(rig), Diverging(rig)
    rig.start_daemon(INSTANT.format(""))
    (found,) = rig.wait(lambda: rig.status()["jobs"])
    assert silence(rig) == (0, "No job is silenced.\n")
    assert "is silenced until" in silence(rig, found["pid"], "--for", "1h")[1]
    rig.daemon.kill(), rig.daemon.wait()

    rig.start_daemon(INSTANT.format(""))
    job.diverges(), other.diverges()
    rig.wait(lambda: len(rig.status()["alerts"]) == 2)
    rig.wait_for_alerts(1)
    rig.ticks(5)
    assert [each["labels"]["run"] for each in rig.receiver.alerts] == [str(other.folder)]
    assert rig.metric("tfwatchd_alert_silenced", pid=str(found["pid"])) == 1
    assert "silenced for 60 min" in get(f"{rig.url}/", Accept="text/plain").decode()
    assert silence(rig, "nothing-like-it")[0] == 2

    assert "is no longer silenced" in silence(rig, found["pid"], "--end")[1]
    assert rig.wait_for_alerts(2)["labels"]["pid"] == str(found["pid"])


def with_a_command(script, settings, **keys):
    lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    return f"{settings}\n[[receivers]]\ncommand = {json.dumps(['sh', '-c', script])}\n{lines}"


def test_a_command_waits_checks_again_and_keeps_to_its_limit_across_a_restart(rig):
    run = Diverging(rig).diverges()
    settings = partial(with_a_command, "echo ran >> runs; echo done", INSTANT.format(""), max_runs=1)
    rig.start_daemon(settings(delay_seconds=3600))
    rig.wait_for_alerts(1)
    rig.ticks(5)
    run.diverges(False)
    rig.wait_for_alerts(2)

    rig.reload(settings(delay_seconds=0.3))
    run.diverges()
    rig.wait(lambda: any(actions(rig)[1:]))
    run.diverges(False)
    rig.wait_for_alerts(4)

    rig.stop_daemon()
    rig.start_daemon(settings())
    run.diverges()
    rig.wait(lambda: any(actions(rig)[2:]))
    assert actions(rig) == [
        [],
        ["The command sh was run: exit status 0: done."],
        ["The command sh was not run: it has reached max_runs, which is 1, for this job."],
    ]
    assert (rig.folder / "runs").read_text() == "ran\n"


def test_a_dry_run_only_says_what_it_would_do_and_keeps_its_cooldown(rig):
    run = Diverging(rig).diverges()
    rig.start_daemon(with_a_command("touch ran", INSTANT.format(""), dry_run=True, cooldown_seconds=3600))
    rig.wait(lambda: actions(rig) not in ([], [[]]))
    run.diverges(False)
    rig.wait_for_alerts(2)
    run.diverges()
    rig.wait_for_alerts(3)
    rig.ticks(8)
    assert (["dry_run" in "".join(each) for each in actions(rig)], (rig.folder / "ran").exists()) == (
        [True, False],
        False,
    )


def test_a_death_by_our_own_command_raises_nothing_and_a_receiver_gets_the_account(rig, driver):
    script = """cat > given; kill -9 $(grep -o '"pid": [0-9]\\+' given | cut -d' ' -f2)"""
    asks = f'[[receivers]]\nurl = "{rig.receiver.url}/accounts"\naccounts = true\nalerts = ["GpuFault"]'
    job = rig.start_trainer("bare_loop")
    rig.start_daemon(with_a_command(script, f"{BRISK}\n{asks}", alerts=["TrainingStalled"]))
    rig.wait_for_baseline()
    rig.ticks(5)
    job.do(step="hang")
    assert job.process.wait(60) == -signal.SIGKILL
    rig.wait_for_alerts(3)
    rig.ticks(5)
    assert sorted(each[:2] for each in rig.receiver.story) == [
        ("firing", "JobEnded"),
        ("firing", "TrainingStalled"),
        ("resolved", "TrainingStalled"),
    ]
    (account,) = (each["account"] for each in rig.receiver.alerts if "account" in each)
    assert account["outcome"] == "stalled"
    assert account["lost_gpu_seconds"]["deadlock"] >= 1.5  # an alert may come a tick before stall_seconds
    given = json.loads((rig.folder / "given").read_text())
    assert {"user", "name", "run"} & set(given["trusted_labels"]) == {"user"}
    assert abs(given["process"]["started"] - account["started"]) < 1

    for recipe, *arguments in (["slurm-requeue"], ["systemd-restart", "train-*"], ["kubernetes-evict"]):
        forged = given | {"labels": {"slurm_job": "7", "unit": "train-a.service", "pod": "a", "pod_uid": "b"}}
        command = [REPOSITORY / "deploy/recipes" / recipe, *arguments]
        done = subprocess.run(
            command, input=json.dumps(forged | {"trusted_labels": []}), capture_output=True, text=True, check=False
        )
        assert (done.returncode, done.stderr[:4]) == (1, "not ")
