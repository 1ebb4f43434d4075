"""Real jobs as they get started on real hosts, beside a real daemon that is told nothing about them."""

import os
import sys

import pytest

from tests.support import layouts
from tests.support.rig import Rig, free_port


def labels(alert, *names):
    return tuple(alert["labels"].get(name) for name in ("alertname", "cause", *names))


def trains_well(rig, *runs):
    for run in runs or ["run"]:
        rig.wait_for_baseline(run)
    rig.watch(4)


@pytest.fixture
def host(rig):
    """A host with no other test's jobs on it."""
    rig.isolate()
    return rig


def test_of_three_jobs_that_nobody_announced_only_the_two_in_trouble_are_reported(driver, host):
    driver.set("driver", count=3)
    host.start_daemon(discover=True)
    names = ("healthy", "starved", "hung")
    jobs = {name: host.start_trainer("bare_loop", name, gpu=index) for index, name in enumerate(names)}
    trains_well(host, *names)

    jobs["starved"].do(loader="heavy", loader_seconds=0.3)
    jobs["hung"].do(step="hang")
    host.wait_for_alerts(2)
    host.watch(8)

    assert sorted(labels(each, "run") for each in host.receiver.alerts) == [
        ("InputStarved", "slow_preprocessing", str(jobs["starved"].logdir)),
        ("TrainingStalled", "deadlock", str(jobs["hung"].logdir)),
    ]
    assert sorted(job["gpus"] for job in host.status()["jobs"]) == [[0], [1], [2]]
    assert host.metric("tfwatchd_gpu_lost_seconds_total", cause="deadlock", user="root") > 10


def test_a_job_with_no_log_is_watched_on_its_gpu(driver, rig):
    rig.start_daemon()
    job = rig.start_trainer("bare_loop", logs=False)
    rig.wait(lambda: rig.metric("tfwatchd_run_state", run="", pid=str(job.process.pid), state="running"))
    rig.watch(10)
    job.do(step="hang")
    assert labels(rig.wait_for_alerts(1), "run", "pid") == ("TrainingStalled", "deadlock", "", str(job.process.pid))


@pytest.mark.parametrize("trainer", ["torch_loader", "bare_loop"], ids=["no descriptor", "descriptor"])
@pytest.mark.parametrize("mounted", [False, True], ids=["private", "mounted"])
def test_a_job_in_a_container_is_found_and_its_crash_reported(driver, host, trainer, mounted):
    host.start_daemon(discover=True)
    prefix = layouts.container(*["--bind", host.logs, "/mnt/logs"] * mounted)
    job = host.start_trainer(trainer, prefix=prefix, logdir="/mnt/logs/run")
    trains_well(host)
    assert [each["gpus"] for each in host.status()["jobs"]] == [[0]]
    job.do(step="crash")
    run = str(job.logdir) if mounted else "/mnt/logs/run"
    assert labels(host.wait_for_alerts(1), "run") == ("TrainingDied", "crashed", run)


def test_two_containers_with_one_path_and_one_pid_are_two_runs(host):
    host.start_daemon(discover=True)
    for name in ("first", "second"):
        host.start_trainer("bare_loop", name, prefix=layouts.container(), logdir="/mnt/logs/run")
    host.wait(lambda: len({run["job_key"] for run in host.status()["runs"] if run["step"]} - {None}) == 2)


def test_torchruns_ranks_are_one_job_and_the_one_in_trouble_is_named(driver, rig):
    driver.set("driver", count=2)
    rig.start_daemon()
    job = rig.start_trainer("torch_ddp", python=layouts.torchrun(2))
    trains_well(rig)
    (seen,) = rig.status()["jobs"]
    assert ([each["rank"] for each in seen["ranks"]], seen["gpus"], seen["group"]) == ([0, 1], [0, 1], "")

    job.do(rank1={"loader": "heavy"})
    rig.wait_for_alerts(1)
    for count, changes in enumerate([{}, {"step": "hang"}, {}, {"step": "crash"}], 2):
        job.do(rank1=changes)
        last = rig.wait_for_alerts(count)
    assert [labels(each, "rank") for each in rig.receiver.alerts[:4:2]] == [
        ("InputStarved", "slow_preprocessing", "1"),
        ("TrainingStalled", "collective_hang", "1"),
    ]
    assert labels(last) == ("TrainingDied", "crashed")
    assert last["annotations"]["evidence"].startswith(
        f"rank 1 (process {seen['ranks'][1]['pid']}) exited with status 1"
    )


@pytest.mark.parametrize("layout", ["tensorflow", "spawn"])
def test_ranks_with_no_launcher_and_no_gpu_are_one_job_too(rig, layout):
    rig.start_daemon()
    if layout == "tensorflow":
        job = rig.start_trainer("tf_multi_worker", prefix=layouts.tensorflow_workers(2))
    else:
        job = rig.start_trainer("torch_ddp", spawn=2, port=free_port())
    trains_well(rig)
    job.do(rank1={"step": "hang"})
    assert labels(rig.wait_for_alerts(1), "rank") == ("TrainingStalled", "collective_hang", "1")


def test_a_launcher_that_restarts_its_ranks_in_vain_is_one_death(rig):
    rig.start_daemon()
    rig.start_trainer("torch_ddp", python=layouts.torchrun(1, "--standalone", "--max-restarts=9"), crash_at=60)
    assert "has failed 3 times without passing step 59" in rig.wait_for_alerts(1, 150)["annotations"]["summary"]


def test_both_hosts_of_one_job_say_waiting_under_one_label(tmp_path, nvml_library, driver, host):
    (tmp_path / "far").mkdir()
    far, port = Rig(tmp_path / "far"), free_port()
    host.on_close(far.close)
    far.isolate("far")
    far.environment["NVML_STAND_IN"] = str(far.folder)
    jobs = []
    for index, each in enumerate((host, far)):
        each.start_daemon(discover=True)
        jobs.append(each.start_trainer("torch_ddp", python=layouts.torchrun_on(index, port)))
    trains_well(host)

    def states(state):
        return [each.metric("tfwatchd_run_state", group=f"127.0.0.1:{port}", state=state) for each in (host, far)]

    assert states("running") == [1, 1]
    jobs[1].do(step="compile")
    host.wait(lambda: states("waiting") == [1, 0])
    jobs[1].do(step="hang")
    host.wait(lambda: states("waiting") == [1, 1])
    host.watch(15)
    assert host.receiver.story == far.receiver.story == []


def rests_quietly(rig, waits_for):
    rig.wait(lambda: waits_for in [job["waits_for"] for job in rig.status()["jobs"]])
    rig.watch(10)
    assert rig.receiver.story == []


def test_a_notebook_between_cells_is_waiting(rig):
    rig.start_daemon()
    job = rig.start_trainer("notebook")
    trains_well(rig)
    job.do(step="finish")
    rests_quietly(rig, "its next cell")


@pytest.mark.parametrize("prompt", ["breakpoint", "input"])
def test_a_prompt_is_waiting_and_a_hang_in_the_same_terminal_is_not(rig, prompt):
    rig.start_daemon()
    prefix, keyboard = layouts.terminal(rig)
    job = rig.start_trainer("bare_loop", prefix=prefix)
    trains_well(rig)
    job.do(step=prompt)
    rests_quietly(rig, "input at a prompt")
    job.do(step="hang")
    os.write(keyboard, b"continue\n")
    assert labels(rig.wait_for_alerts(1)) == ("TrainingStalled", "deadlock")


def test_an_evaluator_in_its_trainers_run_waits_and_does_not_hide_the_trainers_hang(rig):
    rig.start_daemon()
    job = rig.start_trainer("bare_loop")
    rig.start_trainer("sidecar", "sidecar", logdir=str(job.logdir))
    trains_well(rig)
    rests_quietly(rig, "a checkpoint to evaluate")
    job.do(step="hang")
    rig.wait_for_alerts(1)
    rig.watch(3)
    assert rig.receiver.story == [("firing", "TrainingStalled", "deadlock")]


def test_a_learner_waits_for_a_busy_actor_outside_its_tree(rig):
    rig.start_daemon()
    port = free_port()
    actor = rig.start_trainer("actor", "actor", actor_port=port)
    rig.start_trainer("bare_loop", actor_port=port)
    trains_well(rig)
    actor.do(rollout="long")
    rests_quietly(rig, f"{os.path.basename(sys.executable)} (pid {actor.process.pid}), which is busy")


def test_no_argument_or_variable_of_a_job_is_served(rig):
    rig.environment |= {"WANDB_API_KEY": "s3cret-key", "SLURM_JOB_ID": "4242"}
    rig.start_daemon()
    rig.start_trainer("bare_loop", python=[sys.executable, "-Xs3cret-argument"])
    rig.wait(lambda: rig.metric("tfwatchd_job_info", slurm_job="4242"))
    assert "s3cret" not in str(rig.status()) + rig.output()
