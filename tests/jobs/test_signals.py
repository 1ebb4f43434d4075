"""Recordings of real jobs that are killed, told to stop, or stopped."""

import pytest

from tests.jobs import replay
from tests.jobs.replay import RUN


def test_a_killed_job_is_reported_until_its_run_is_resumed():
    played = replay.of_scene("killed_and_resumed")

    assert played.end.story == [("firing", "TrainingDied", "crashed"), ("resolved", "TrainingDied", "crashed")]
    assert "died: killed by SIGKILL" in played.end.alerts[0]["annotations"]["summary"]
    assert played.at("killed").run()["state"] == "died"
    assert played.end.run()["state"] == "running"


@pytest.mark.parametrize("name", ["ends_by_interrupt-8", "ends_by_cancel-8"])
def test_a_job_that_is_told_to_stop_has_ended(name):
    end = replay.of_lab(name).end

    assert (end.run()["state"], end.story) == ("ended", [])


def test_a_stopped_job_is_suspended_and_only_that_job():
    played = replay.of_scene("one_of_two_is_stopped")

    assert played.end.story == [
        ("firing", "TrainingStalled", "suspended"),
        ("resolved", "TrainingStalled", "suspended"),
    ]
    stopped = played.at("stopped")
    (alert,) = stopped.alerts
    (job,) = [job for job in stopped.status()["jobs"] if job["run"] == RUN]
    assert (alert["labels"]["run"], stopped.run("other")["state"]) == (RUN, "running")
    assert f"kill -CONT {job['pid']}" in alert["annotations"]["advice"]
