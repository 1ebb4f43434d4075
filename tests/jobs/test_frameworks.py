"""Recordings of real training jobs, at their writers' default flushing, replayed through today's rules."""

import re

import pytest

from tests.jobs import replay
from tests.jobs.replay import RUN

QUEUE = "batch/fraction_of_64_full"


@pytest.mark.parametrize(
    ("framework", "hang_cause"),
    [("tf1", "empty_queue"), ("tf_data", "deadlock"), ("keras", "deadlock"), ("pytorch", "deadlock")],
)
def test_without_a_gpu_a_job_starves_hangs_recovers_from_each_and_finishes(framework, hang_cause):
    played = replay.of_scene(f"{framework}_starves_hangs_and_finishes")

    assert played.end.story == [
        ("firing", "InputStarved", "slow_preprocessing"),
        ("resolved", "InputStarved", "slow_preprocessing"),
        ("firing", "TrainingStalled", hang_cause),
        ("resolved", "TrainingStalled", hang_cause),
    ]
    assert played.end.alerts[0]["labels"]["run"] == RUN
    assert played.at("starved").metric("tfwatchd_run_state", run=RUN, state="starved") == 1
    hung = played.at("hung")
    assert hung.metric("tfwatchd_alert_active", alert="TrainingStalled", cause=hang_cause, run=RUN) == 1
    assert hung.metric("tfwatchd_run_steps_per_second") == 0
    assert played.end.run()["state"] == "finished"
    assert played.end.metric("tfwatchd_alert_active") is None


def test_a_session_hook_lets_the_alert_name_the_empty_queue():
    end = replay.of_scene("session_hook_hangs").end

    assert end.story == [("firing", "TrainingStalled", "empty_queue")]
    assert "nothing fills its queue batch/fifo_queue" in end.alerts[0]["annotations"]["summary"]


def test_a_starved_gpu_job_is_reported_with_its_queue_and_its_gpu():
    played = replay.of_scene("queue_drains_beside_a_gpu")

    assert played.at("well").metric("tfwatchd_job_gpu_info", run=RUN, gpu="0") == 1
    assert played.at("well").metric("tfwatchd_run_queue_fill_ratio", queue=QUEUE) > 0.5
    assert played.end.story == [("firing", "InputStarved", "unknown")]
    # The idle GPU can raise it before the writer has flushed the slow steps and the drained queue.
    evidence = played.end.alerts[0]["annotations"]["evidence"]
    assert re.search(r"steps/s|of its usual load", evidence)
    assert re.search(rf"the queue {QUEUE} (is|last read) \d+% full", evidence)
    assert "GPU 0 fell from" in evidence
    assert played.end.metric("tfwatchd_run_queue_fill_ratio", queue=QUEUE) == 0


def test_a_long_keras_epoch_raises_nothing_until_it_hangs():
    played = replay.of_scene("long_keras_epoch_hangs")

    assert played.at("well").story == []
    assert played.end.story == [("firing", "TrainingStalled", "deadlock")]


def test_a_buffered_writer_raises_nothing():
    played = replay.of_scene("buffered_writer_trains")

    step = played.at("flushed").run()["step"]
    assert played.at("silent").run()["step"] == step, "the writer should be silent for longer than a stall takes"
    assert played.end.run()["step"] > step
    assert played.end.story == []


def test_an_exception_in_a_tensorflow_job_is_a_crash():
    played = replay.of_scene("tensorflow_diverges_and_raises")

    assert played.end.story == [
        ("firing", "LossNotFinite", "unknown"),
        ("resolved", "LossNotFinite", "unknown"),
        ("firing", "TrainingDied", "crashed"),
    ]
    diverged, _, died = played.end.alerts
    assert "loss is NaN" in diverged["annotations"]["summary"]
    assert played.at("diverged").run()["scalars"] == {"loss": "NaN"}
    (job,) = played.at("diverged").status()["jobs"]
    assert f"process {job['pid']} exited with status 1" in died["annotations"]["evidence"]
