"""Real ranks, under each way of starting them, are one job each, and the rank in trouble is named."""

import pytest

from tests.live.jobs import stuck
from tests.live.jobs.hosts import NO_GPU, add_gpus, command, wait_for_alert, wait_for_job, wait_for_pace
from tests.support import layouts
from tests.support.rig import QUICK, free_port

# A rank of this job gives up on the others before it counts as stalled.
SETTINGS = f'error_lines = true\n{QUICK}[runs."*/torchrun"]\nstall_seconds = 60\n'


def torchrun(ranks, *flags):
    return layouts.torchrun(ranks, "--master-addr=127.0.0.1", f"--master-port={free_port()}", *flags)


@pytest.fixture(scope="module")
def port():
    with stuck.silent_server() as server:
        yield server.getsockname()[1]


@pytest.fixture(scope="module")
def healthy(host, nvml_library, port):
    """The status of each job as it trained well. One rank of each has just failed."""
    add_gpus(host, nvml_library, 2)
    plan = {"counter": True, "step_seconds": 0.1}
    jobs = {
        "torchrun": host.start_trainer("torch_ddp", "torchrun", python=torchrun(2), timeout_seconds=10, **plan),
        "spawn": host.start_trainer("torch_ddp", "spawn", NO_GPU, spawn=2, port=free_port(), **plan),
        "workers": host.start_trainer("tf_multi_worker", "workers", NO_GPU + layouts.tensorflow_workers(2), **plan),
        # Its only log is what rank 0 prints, which the launcher copies to its own output.
        "ranks": stuck.start(
            host, "ranks", NO_GPU + torchrun(4, "--tee=3", f"--log-dir={host.folder}"), port=port, workers=1, **plan
        ),
    }
    # Their imports take both cores, which would slow down a job that is watched meanwhile.
    host.wait(lambda: all(job.truth()[0] for job in jobs.values()), 240)
    host.start_daemon(SETTINGS)
    for name in jobs:
        wait_for_pace(host, name)
    host.watch(4)
    shown = {
        name: wait_for_job(host, name) | {"true_step": job.truth()[0], "launcher_pid": job.process.pid}
        for name, job in jobs.items()
    }
    assert len(host.status()["jobs"]) == len(jobs), "a launcher is no job"

    jobs["torchrun"].do(rank1={"step": "crash", "error": "CUDA out of memory.", "lingers": True})
    jobs["spawn"].do(rank1={"step": "hang"})
    jobs["workers"].do(rank1={"step": "hang"})
    jobs["ranks"].do(step="stuck")
    host.start_trainer("bare_loop", "restarts", NO_GPU, python=torchrun(1, "--max-restarts=9"), crash_at=60)
    return shown


def test_torchruns_ranks_are_one_job_with_their_gpus(healthy):
    job = healthy["torchrun"]

    assert ([rank["rank"] for rank in job["ranks"]], job["gpus"], job["group"]) == ([0, 1], [0, 1], "")


def test_ranks_with_no_logdir_are_one_job_whose_steps_are_read_from_its_console(healthy):
    job = healthy["ranks"]

    assert (job["run"], len(job["ranks"])) == ("", 4)
    assert 0 <= job["true_step"] - job["step"] <= 4 * job["steps_per_second"]


@pytest.mark.parametrize("name", ["workers", "spawn"], ids=["tensorflow", "spawn"])
def test_ranks_with_no_launcher_and_no_gpu_are_one_job_too(host, healthy, name):
    alert = wait_for_alert(host, name)

    assert (alert["alertname"], alert["cause"], alert["rank"]) == ("TrainingStalled", "collective_hang", "1")


def test_one_of_four_ranks_is_named_with_its_worker(host, healthy):
    alert = wait_for_alert(host, "ranks")

    assert (alert["cause"], alert["rank"]) == ("network_wait", "2")
    for words in ("worker 0 of rank 2", "3 other ranks wait", stuck.line_of("socket")):
        assert words in alert["evidence"]
    assert "drop_last" not in alert["advice"]
    groups = command(host, "stacks", healthy["ranks"]["launcher_pid"]).stdout.split("\n\n")
    assert groups[1].startswith("1 worker of rank 2 (pid")
    assert any(group.startswith("ranks 0, 1, 3 (pids") and "all_reduce" in group for group in groups)


def test_the_rank_that_failed_first_is_named_though_another_timed_out_and_ended_before_it(host, healthy):
    alert = wait_for_alert(host, "torchrun")

    assert "Timed out waiting" in host.output("torchrun")
    assert (alert["alertname"], alert["reason"], alert["rank"]) == ("TrainingDied", "gpu_oom", "1")
    assert alert["evidence"].endswith("Its last error: RuntimeError: CUDA out of memory.")


def test_a_launcher_that_restarts_its_ranks_in_vain_is_one_death(host, healthy):
    assert "has failed 3 times without passing step 59" in wait_for_alert(host, "restarts")["summary"]
