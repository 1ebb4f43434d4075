"""Which tasks of one srun are ranks of a job."""

import os

import pytest

from tfwatchd.sources.jobs.tracker import Jobs
from tfwatchd.sources.linux.table import ProcessTable

STEP = {"SLURM_JOB_ID": str(os.getpid()), "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2"}
NAME_A_THREAD = "open(f'/proc/self/task/{thread.native_id}/comm', 'w').write('pt_gloo_runloop')"


@pytest.fixture
def task(python):
    def start(number):
        process = python(**STEP, SLURM_PROCID=str(number))
        process.run("import socket; all(time.process_time() < 0.1 for _ in iter(int, 1))")
        return process

    return start


def jobs_of(*tasks):
    jobs = Jobs()
    found = jobs.poll(ProcessTable(), [], [task.pid for task in tasks]).jobs
    jobs.close()
    return [(len(job.ranks), job.owner.group) for job in found]


def join_a_process_group(task):
    task.run("thread = threading.Thread(target=time.sleep, args=(60,), daemon=True); thread.start()")
    task.run(NAME_A_THREAD)


def test_tasks_that_never_meet_are_jobs_of_their_own(task):
    assert jobs_of(task(0), task(1)) == [(0, ""), (0, "")]


def test_the_last_trial_of_a_sweep_waits_for_no_other_host(task):
    assert jobs_of(task(1)) == [(0, "")]


def test_tasks_with_a_process_group_are_one_job(task):
    tasks = [task(0), task(1)]
    for process in tasks:
        join_a_process_group(process)
    assert jobs_of(*tasks) == [(2, "")]


def test_a_lone_task_with_a_process_group_has_its_other_ranks_elsewhere(task):
    process = task(1)
    join_a_process_group(process)
    assert jobs_of(process) == [(0, f"slurm-{os.getpid()}.0")]


def test_tasks_that_are_connected_are_one_job(task):
    first, second = task(0), task(1)
    first.run("server = socket.create_server(('127.0.0.1', 0))")
    first.run("open('port', 'w').write(str(server.getsockname()[1]))")
    second.run("link = socket.create_connection(('127.0.0.1', int(open('port').read())))")
    first.run("link = server.accept()")
    assert jobs_of(first, second) == [(2, "")]
