"""Real frameworks on their default logging hang, beside real jobs that only wait. No job has a GPU."""

import os
import sys

import pytest

from tests.live.jobs.hosts import alerts_of, wait_for_alert, wait_for_job, wait_for_pace
from tests.support import layouts
from tests.support.rig import QUICK, free_port

HANG_CAUSES = {
    "tf1_queues": "empty_queue",
    "tf_data_loop": "deadlock",
    "keras_fit": "deadlock",
    "torch_loader": "deadlock",
}
PROMPTS = ("breakpoint", "input")
# The daemon looks for busy peers every ten seconds, so the learner keeps the default time.
SETTINGS = f'{QUICK}[runs."*/learner"]\nstall_seconds = 30\n'


@pytest.fixture(scope="module")
def jobs(host):
    """Each has trained well, and has just begun to hang or to wait."""
    # Keras has an epoch of half a second, and writes out only every few of them.
    jobs = {
        name: host.start_trainer(name, name, counter=True, log_every=12 if name == "keras_fit" else 1)
        for name in HANG_CAUSES
    }
    # Their imports take both cores, which would slow down a job that is watched meanwhile.
    host.wait(lambda: all(job.truth()[0] for job in jobs.values()), 180)
    host.start_daemon(SETTINGS)
    port = free_port()
    actor = host.start_trainer("actor", "actor", actor_port=port)
    jobs["notebook"] = host.start_trainer("notebook", "notebook", step_seconds=0.1)
    for prompt in PROMPTS:
        prefix, keyboard = layouts.terminal(host)
        jobs[prompt] = host.start_trainer("bare_loop", prompt, prefix=prefix, step_seconds=0.1)
        jobs[prompt].keyboard = keyboard
    host.wait(lambda: "listening" in host.output("actor"))
    jobs["learner"] = host.start_trainer("bare_loop", "learner", actor_port=port)
    for name in jobs:
        wait_for_pace(host, name)
    host.watch(4)

    for name in HANG_CAUSES:
        jobs[name].do(loader="hang")
    for prompt in PROMPTS:
        jobs[prompt].do(step=prompt)
    jobs["notebook"].do(step="finish")
    actor.do(rollout="long")
    return jobs | {"actor": actor}


def waits_quietly(host, name, reason):
    wait_for_job(host, name, lambda job: job["waits_for"] == reason)
    assert alerts_of(host, name) == []


def test_a_prompt_is_waiting_and_a_hang_in_the_same_terminal_is_not(host, jobs):
    for prompt in PROMPTS:
        waits_quietly(host, prompt, "input at a prompt")
        jobs[prompt].do(step="hang")
        os.write(jobs[prompt].keyboard, b"continue\n")
    for prompt in PROMPTS:
        alert = wait_for_alert(host, prompt)
        assert (alert["alertname"], alert["cause"]) == ("TrainingStalled", "deadlock")


@pytest.mark.parametrize(("name", "cause"), HANG_CAUSES.items())
def test_a_frameworks_hang_is_reported_with_its_cause(host, jobs, name, cause):
    alert = wait_for_alert(host, name)

    assert (alert["alertname"], alert["cause"], alert["run"]) == ("TrainingStalled", cause, str(jobs[name].logdir))


def test_a_framework_that_goes_on_and_ends_has_finished(host, jobs):
    for name in HANG_CAUSES:
        wait_for_alert(host, name)
        jobs[name].do(step="finish")
    for name in HANG_CAUSES:
        assert wait_for_alert(host, name, 2)["status"] == "resolved"
        host.wait(lambda name=name: host.run(name)["state"] == "finished")
        assert len(alerts_of(host, name)) == 2


def test_a_notebook_between_cells_is_waiting(host, jobs):
    waits_quietly(host, "notebook", "its next cell")


def test_a_learner_waits_for_a_busy_actor_outside_its_tree(host, jobs):
    actor = f"{os.path.basename(sys.executable)} (pid {jobs['actor'].process.pid})"

    waits_quietly(host, "learner", f"{actor}, which is busy")
