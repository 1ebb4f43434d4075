"""Recordings of real jobs as they get started on real hosts, beside a daemon that is told nothing about them."""

import pytest

from tests.jobs import replay
from tests.jobs.replay import LOGS, labels


def test_of_three_jobs_that_nobody_announced_only_the_two_in_trouble_are_reported():
    end = replay.of_scene("two_of_three_unannounced_jobs_fail").end

    assert sorted(labels(alert, "run") for alert in end.alerts) == [
        ("InputStarved", "slow_preprocessing", f"{LOGS}/starved"),
        ("TrainingStalled", "deadlock", f"{LOGS}/hung"),
    ]
    assert sorted(job["gpus"] for job in end.status()["jobs"]) == [[0], [1], [2]]
    assert end.metric("tfwatchd_gpu_lost_seconds_total", cause="deadlock", user="root") > 10


def test_a_job_with_no_log_is_watched_on_its_gpu():
    played = replay.of_lab("hangs_with_no_log-8")

    (job,) = played.at("onset").status()["jobs"]
    pid = str(job["pid"])
    assert played.at("onset").metric("tfwatchd_run_state", run="", pid=pid, state="running") == 1
    assert labels(played.end.alerts[0], "run", "pid") == ("TrainingStalled", "deadlock", "", pid)


def test_torchruns_ranks_are_one_job_and_the_one_in_trouble_is_named():
    played = replay.of_scene("one_rank_starves_hangs_and_crashes")

    (job,) = played.at("well").status()["jobs"]
    assert ([rank["rank"] for rank in job["ranks"]], job["gpus"], job["group"]) == ([0, 1], [0, 1], "")
    starved, _, hung, _, died = played.end.alerts
    assert labels(starved, "rank") == ("InputStarved", "slow_preprocessing", "1")
    assert labels(hung, "rank") == ("TrainingStalled", "collective_hang", "1")
    assert labels(died) == ("TrainingDied", "crashed")
    assert died["annotations"]["evidence"].startswith(f"rank 1 (process {job['ranks'][1]['pid']}) exited with status 1")


def test_a_launcher_that_restarts_its_ranks_in_vain_is_one_death():
    (alert,) = replay.of_scene("restarts_in_vain").end.alerts

    assert "has failed 3 times without passing step 59" in alert["annotations"]["summary"]


def test_both_hosts_of_one_job_say_waiting_under_one_label():
    hosts = [replay.of_scene(name) for name in ("two_hosts_wait", "two_hosts_wait.far")]
    group = hosts[0].facts["group"]

    def states(state, moments):
        return [moment.metric("tfwatchd_run_state", group=group, state=state) for moment in moments]

    assert states("running", [host.at("well") for host in hosts]) == [1, 1]
    assert states("waiting", [host.at("one compiles") for host in hosts]) == [1, 0]
    assert states("waiting", [host.end for host in hosts]) == [1, 1]
    assert [host.end.story for host in hosts] == [[], []]


def test_a_notebook_between_cells_is_waiting():
    end = replay.of_lab("notebook_between_cells-8").end

    assert (end.waits_for(), end.story) == (["its next cell"], [])


@pytest.mark.parametrize("prompt", ["breakpoint", "input"])
def test_a_prompt_is_waiting_and_a_hang_in_the_same_terminal_is_not(prompt):
    played = replay.of_scene(f"{prompt}_and_hang")

    assert (played.at("rested").waits_for(), played.at("rested").story) == (["input at a prompt"], [])
    assert played.end.story == [("firing", "TrainingStalled", "deadlock")]


def test_an_evaluator_in_its_trainers_run_waits_and_does_not_hide_the_trainers_hang():
    played = replay.of_scene("trainer_hangs_beside_its_evaluator")

    assert "a checkpoint to evaluate" in played.at("rested").waits_for()
    assert played.at("rested").story == []
    assert played.end.story == [("firing", "TrainingStalled", "deadlock")]


def test_a_learner_waits_for_a_busy_actor_outside_its_tree():
    played = replay.of_lab("learner_waits_for_actor-8")

    assert any(str(reason).endswith(", which is busy") for moment in played.moments for reason in moment.waits_for())
    assert played.end.story == []


@pytest.mark.parametrize(
    ("scene", "advice"),
    [("with_stacks_off", []), ("and_py_spy_hangs", ["no_stacks"]), ("and_py_spy_crashes", ["no_stacks"])],
)
def test_without_stacks_the_kernel_still_names_the_cause(scene, advice):
    end = replay.of_scene(f"full_pipe_{scene}").end

    assert end.story == [("firing", "TrainingStalled", "blocked_output")]
    assert [entry["name"] for entry in end.status()["advice"]] == advice
