"""Silences, a command's caution, and accounts, with a real daemon."""

import json
import signal
import subprocess
import time

from tests.support.logs import INSTANT, Diverging, Printing
from tests.support.rig import QUICK, REPOSITORY, TFWATCHD, get


def silence(rig, *arguments):
    command = [TFWATCHD, "silence", *map(str, arguments), "--listen", rig.url.removeprefix("http://")]
    done = subprocess.run(command, env=rig.environment, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr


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
    rig.watch(1)
    assert [each["labels"]["run"] for each in rig.receiver.alerts] == [str(other.folder)]
    assert rig.metric("tfwatchd_alert_silenced", pid=str(found["pid"])) == 1
    assert "silenced for 60 min" in get(f"{rig.url}/", Accept="text/plain").decode()
    assert silence(rig, "nothing-like-it")[0] == 2

    assert "is no longer silenced" in silence(rig, found["pid"], "--end")[1]
    assert rig.wait_for_alerts(2)["labels"]["pid"] == str(found["pid"])


def with_a_command(rig, script, settings, **keys):
    lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    rig.start_daemon(f"{settings}\n[[receivers]]\ncommand = {json.dumps(['sh', '-c', script])}\n{lines}")


def actions(rig):
    found = json.loads(get(f"{rig.url}/api/v1/incidents"))["incidents"]
    return [each["actions"] for each in sorted(found, key=lambda each: each["started"])]


def test_a_command_waits_checks_again_and_keeps_to_its_limit_across_a_restart(rig):
    run, start = Diverging(rig), ("echo ran >> runs; echo done", INSTANT.format(""))
    with_a_command(rig, *start, delay_seconds=3, max_runs=1)
    for lasts in (False, True):
        run.diverges()
        rig.wait(lambda: rig.status()["alerts"])
        rig.wait(lambda lasts=lasts: not lasts or actions(rig)[1:] not in ([], [[]]))
        run.diverges(False)
        rig.wait(lambda: not rig.status()["alerts"])
    rig.stop_daemon()
    with_a_command(rig, *start, max_runs=1)
    run.diverges()
    rig.wait(lambda: actions(rig)[2:] not in ([], [[]]))
    assert actions(rig) == [
        [],
        ["The command sh was run: exit status 0: done."],
        ["The command sh was not run: it has reached max_runs, which is 1, for this job."],
    ]
    assert (rig.folder / "runs").read_text() == "ran\n"


def test_a_dry_run_only_says_what_it_would_do_and_keeps_its_cooldown(rig):
    run = Diverging(rig).diverges()
    with_a_command(rig, "touch ran", INSTANT.format(""), dry_run=True, cooldown_seconds=3600)
    rig.wait(lambda: actions(rig) not in ([], [[]]))
    run.diverges(False)
    rig.wait_for_alerts(2)
    run.diverges()
    rig.wait_for_alerts(3)
    rig.watch(1)
    assert (["dry_run" in "".join(each) for each in actions(rig)], (rig.folder / "ran").exists()) == (
        [True, False],
        False,
    )


def test_a_death_by_our_own_command_raises_nothing_and_a_receiver_gets_the_account(rig, driver):
    script = """cat > given; kill -9 $(grep -o '"pid": [0-9]\\+' given | cut -d' ' -f2)"""
    asks = f'[[receivers]]\nurl = "{rig.receiver.url}/accounts"\naccounts = true\nalerts = ["GpuFault"]'
    with_a_command(rig, script, f"{QUICK}\n{asks}", alerts=["TrainingStalled"])
    job = rig.start_trainer("bare_loop")
    rig.wait_for_baseline()
    rig.watch(3)
    job.do(step="hang")
    assert job.process.wait(60) == -signal.SIGKILL
    rig.wait_for_alerts(3)
    rig.watch(2)
    assert sorted(each[:2] for each in rig.receiver.story) == [
        ("firing", "JobEnded"),
        ("firing", "TrainingStalled"),
        ("resolved", "TrainingStalled"),
    ]
    (account,) = (each["account"] for each in rig.receiver.alerts if "account" in each)
    assert (account["outcome"], account["lost_gpu_seconds"]["deadlock"] >= 6) == ("stalled", True)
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


def test_an_account_survives_a_kill_and_the_time_that_was_not_seen_is_unknown(rig, driver):
    rig.start_daemon()
    job = rig.start_trainer("bare_loop")
    rig.wait_for_baseline()
    rig.watch(7)
    rig.daemon.kill(), rig.daemon.wait()
    rig.start_daemon()
    rig.watch(3)
    job.do(step="finish")

    def ended():
        return [each for each in json.loads(get(f"{rig.url}/api/v1/report"))["jobs"] if each["ended"]]

    (account,) = rig.wait(lambda: ended() or time.sleep(0.5))
    shares = account["seconds_by_share"]
    assert (account["outcome"], shares["unknown"] >= 7, shares["training"] >= 2) == ("finished", True, True)
    assert abs(sum(shares.values()) - (account["ended"] - account["started"])) < 0.5
