"""Real training jobs, at their writers' default flushing, beside the real daemon with shortened windows."""

import json
import re
import signal
import subprocess

import pytest

from tests.support.rig import TFWATCHD

# Keras has an epoch of half a second, and writes out only every few of them.
TRAINERS = [
    pytest.param("tf1_queues", {}, "empty_queue", id="tf1"),
    pytest.param("tf_data_loop", {}, "deadlock", id="tf.data"),
    pytest.param("keras_fit", {"log_every": 12}, "deadlock", id="keras"),
    pytest.param("torch_loader", {}, "deadlock", id="pytorch"),
]


def train_well(rig, trainer, **plan):
    rig.start_daemon()
    job = rig.start_trainer(trainer, **plan)
    rig.wait_for_baseline()
    rig.watch(5)
    return job


@pytest.mark.parametrize(("trainer", "plan", "hang_cause"), TRAINERS)
def test_without_a_gpu_a_job_starves_hangs_recovers_from_each_and_finishes(rig, trainer, plan, hang_cause):
    job = train_well(rig, trainer, **plan)

    job.do(loader="heavy", loader_seconds=0.4)
    starved = rig.wait_for_alerts(1)
    assert starved["labels"]["run"] == str(job.logdir)
    assert rig.metric("tfwatchd_run_state", run=str(job.logdir), state="starved") == 1
    job.do()
    rig.wait_for_alerts(2)

    job.do(loader="hang")
    rig.wait_for_alerts(3)
    assert rig.metric("tfwatchd_alert_active", alert="TrainingStalled", cause=hang_cause, run=str(job.logdir)) == 1
    assert rig.metric("tfwatchd_run_steps_per_second") == 0
    job.do()
    rig.wait_for_alerts(4)

    job.do(step="finish")
    rig.wait(lambda: rig.run()["state"] == "finished")
    rig.watch(2)
    assert rig.receiver.story == [
        ("firing", "InputStarved", "slow_preprocessing"),
        ("resolved", "InputStarved", "slow_preprocessing"),
        ("firing", "TrainingStalled", hang_cause),
        ("resolved", "TrainingStalled", hang_cause),
    ]
    assert rig.metric("tfwatchd_alert_active") is None


def test_a_session_hook_lets_the_alert_name_the_empty_queue(rig):
    train_well(rig, "tf1_queues", probe=True).do(loader="hang")

    assert "nothing fills its queue batch/fifo_queue" in rig.wait_for_alerts(1)["annotations"]["summary"]
    assert rig.receiver.story == [("firing", "TrainingStalled", "empty_queue")]


def test_a_starved_gpu_job_is_reported_with_its_queue_and_its_gpu(rig, driver):
    job = train_well(rig, "tf1_queues")
    assert rig.metric("tfwatchd_job_gpu_info", run=str(job.logdir), gpu="0") == 1
    assert rig.metric("tfwatchd_run_queue_fill_ratio", queue="batch/fraction_of_64_full") > 0.5

    job.do(loader="sleepy")
    alert = rig.wait_for_alerts(1)

    assert rig.receiver.story == [("firing", "InputStarved", "unknown")]
    # The idle GPU can raise it before the writer has flushed the slow steps and the drained queue.
    evidence = alert["annotations"]["evidence"]
    assert re.search(r"steps/s|of its usual load", evidence)
    assert re.search(r"the queue batch/fraction_of_64_full (is|last read) \d+% full", evidence)
    assert "GPU 0 fell from" in evidence
    rig.wait(lambda: rig.metric("tfwatchd_run_queue_fill_ratio", queue="batch/fraction_of_64_full") == 0, 120)


def test_a_long_keras_epoch_raises_nothing_until_it_hangs(rig):
    rig.start_daemon()
    job = rig.start_trainer("keras_fit", log_every=10**6)
    rig.wait(lambda: rig.run().get("job_key"), 120)
    rig.watch(25)
    assert rig.receiver.story == []

    job.do(loader="hang")
    rig.wait_for_alerts(1)
    assert rig.receiver.story == [("firing", "TrainingStalled", "deadlock")]


def test_a_buffered_writer_raises_nothing(rig):
    rig.start_daemon()
    rig.start_trainer("torch_loader", writer="tensorboardX", log_every=4)
    rig.wait(lambda: rig.run().get("step"), 120)
    step = rig.run()["step"]
    rig.watch(10)
    assert rig.run()["step"] == step, "the writer should be silent for longer than a stall takes"
    rig.wait(lambda: rig.run()["step"] > step)
    rig.watch(10)
    assert rig.receiver.story == []


def test_an_exception_in_a_tensorflow_job_is_a_crash(rig):
    job = train_well(rig, "tf_data_loop")
    job.do(step="nan")
    assert "loss is NaN" in rig.wait_for_alerts(1)["annotations"]["summary"]
    assert rig.run()["scalars"] == {"loss": "NaN"}

    job.do(step="crash")
    died = rig.wait_for_alerts(3)

    assert rig.receiver.story == [
        ("firing", "LossNotFinite", "unknown"),
        ("resolved", "LossNotFinite", "unknown"),
        ("firing", "TrainingDied", "crashed"),
    ]
    assert f"process {job.process.pid} exited with status 1" in died["annotations"]["evidence"]


def test_a_killed_job_is_reported_until_its_run_is_resumed(rig):
    job = train_well(rig, "bare_loop")
    job.process.kill()
    job.process.wait()
    assert "was killed by SIGKILL" in rig.wait_for_alerts(1)["annotations"]["summary"]
    assert rig.run()["state"] == "died"

    rig.start_trainer("bare_loop")
    rig.wait_for_alerts(2)
    assert rig.receiver.story == [("firing", "TrainingDied", "crashed"), ("resolved", "TrainingDied", "crashed")]
    assert rig.run()["state"] == "running"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_job_that_is_told_to_stop_has_ended(rig, number):
    rig.start_daemon()
    job = rig.start_trainer("bare_loop", prefix=["env", "--default-signal=INT"])
    rig.wait(lambda: rig.run().get("step") and rig.run()["job_key"])
    job.process.send_signal(number)
    job.process.wait()
    rig.watch(3)
    assert (rig.run()["state"], rig.receiver.story) == ("ended", [])


def test_a_stopped_job_is_suspended_and_only_that_job(rig):
    job = train_well(rig, "bare_loop")
    rig.start_trainer("bare_loop", run="other")
    job.process.send_signal(signal.SIGSTOP)
    alert = rig.wait_for_alerts(1)
    assert (alert["labels"]["run"], rig.run("other")["state"]) == (str(job.logdir), "running")
    assert f"kill -CONT {job.process.pid}" in alert["annotations"]["advice"]
    explain = [TFWATCHD, "explain", "--listen", rig.url.removeprefix("http://")]
    (told,) = json.loads(subprocess.check_output([*explain, str(job.process.pid), "--json"]))["jobs"]
    assert (told["run"], told["phase"], told["alert_after_seconds"]) == (str(job.logdir), "suspended", 6)
    assert "/other): training for" in subprocess.check_output([*explain, "other"], text=True)

    job.process.send_signal(signal.SIGCONT)
    rig.wait_for_alerts(2)
    assert rig.receiver.story == [
        ("firing", "TrainingStalled", "suspended"),
        ("resolved", "TrainingStalled", "suspended"),
    ]
