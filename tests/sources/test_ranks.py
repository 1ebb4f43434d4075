"""Which processes are ranks of a job."""

import json
import os
from pathlib import Path

import pytest

from tests.support.rig import free_port
from tfwatchd.core.frame import Purpose
from tfwatchd.sources.jobs.tracker import Jobs
from tfwatchd.sources.linux.table import ProcessTable
from tfwatchd.sources.runs.finding.finder import Finder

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


@pytest.fixture
def silent(python):
    def start(variables):
        process = python(**variables)
        process.run("all(time.process_time() < 0.1 for _ in iter(int, 1))")
        return process

    return start


def found_with_no_log_or_gpu(*processes):
    table = ProcessTable()
    pids = set().union(*(Finder(below=process.pid).poll(table).rank_pids for process in processes))
    jobs = Jobs()
    found = jobs.poll(table, [], pids).jobs
    jobs.close()
    return found


def test_the_silent_ranks_of_a_second_host_are_a_trainer(silent):
    group = {"MASTER_ADDR": "node-1", "MASTER_PORT": str(os.getpid()), "WORLD_SIZE": "4"}
    ranks = [silent(group | {"RANK": str(2 + local), "LOCAL_RANK": str(local)}) for local in range(2)]
    for process in ranks:
        join_a_process_group(process)
    (job,) = found_with_no_log_or_gpu(*ranks)
    assert [part.rank for part in job.ranks] == [2, 3]
    assert (job.purpose, job.owner.group, job.group_ratio) == (Purpose.TRAINER, f"node-1:{os.getpid()}", 0.5)


def test_a_silent_simulation_is_no_job(silent):
    variables = {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "4", "PMIX_NAMESPACE": str(os.getpid())}
    assert found_with_no_log_or_gpu(silent(variables), silent(STEP | {"SLURM_PROCID": "1"})) == ()


def name_threads(process, *names):
    for name in names:
        process.run("thread = threading.Thread(target=time.sleep, args=(60,), daemon=True); thread.start()")
        process.run(NAME_A_THREAD.replace("pt_gloo_runloop", name))


@pytest.mark.parametrize(
    ("threads", "is_job"),
    [(["grpc_global_tim", "tf_XLAEigen"], True), (["tf_XLAEigen"], False), (["grpc_global_tim"], False)],
    ids=["distributed", "alone", "a client of a service"],
)
def test_a_silent_jax_process_is_a_job_once_it_has_met_the_others(silent, threads, is_job):
    process = silent({"JAX_COORDINATOR_ADDRESS": "node-0:1234", "JAX_PROCESS_ID": "1", "JAX_NUM_PROCESSES": "2"})
    name_threads(process, *threads)
    shown = [(job.rank, job.owner.group) for job in found_with_no_log_or_gpu(process)]
    assert shown == [(1, "node-0:1234")] * is_job


def test_ranks_that_the_second_hosts_task_forks_come_after_those_of_the_first(task):
    parent = task(1)
    child = f"""
import threading, time
thread = threading.Thread(target=time.sleep, args=(60,)); thread.start()
{NAME_A_THREAD}
while time.process_time() < 0.1: pass
os.write(ready[1], b'x'); time.sleep(60)"""
    parent.run(f"ready = os.pipe(); [os.fork() or exec({child!r}) for _ in range(2)]")
    parent.run("os.read(ready[0], 1); os.read(ready[0], 1)")
    (job,) = found_with_no_log_or_gpu(parent)
    assert ([part.rank for part in job.ranks], job.group_ratio) == ([2, 3], 0.5)


@pytest.fixture
def ray_logs(tmp_path):
    folder = tmp_path / "session_1/logs"
    (folder / "train").mkdir(parents=True)
    return folder


@pytest.fixture
def ray_worker(silent, ray_logs):
    """With the title and the logs of a worker of Ray 2.61. Train's first version keeps no log of its own."""

    def start(rank=None, size=2, run="run"):
        process = silent(STEP | {"SLURM_PROCID": "0"})
        process.run("open('/proc/self/comm', 'wb', 0).write(b'ray::RayTrainWo')")
        process.run(f"os.dup2(os.open('{ray_logs}/worker-ab-01000000-{process.pid}.err', os.O_CREAT | os.O_WRONLY), 2)")
        if rank is not None:
            message = f"Setting up process group for: env:// [rank={rank}, world_size={size}]"
            line = json.dumps({"message": message, "lineno": 124, "job_id": "01000000", "run_name": run})
            process.run(f"log = open('{ray_logs}/train/ray-train-sys-worker-{process.pid}.log', 'a')")
            process.run(f"print({line!r}, file=log, flush=True)")
        join_a_process_group(process)
        return process

    return start


def meet_at_a_store(first, *others):
    port = free_port()
    first.run(f"import socket; server = socket.create_server(('127.0.0.1', {port})); links = []")
    for other in others:
        other.run(f"import socket; link = socket.create_connection(('127.0.0.1', {port}))")
        first.run("links.append(server.accept())")


def pids_by_rank(*processes):
    jobs = Jobs()
    found = jobs.poll(ProcessTable(), [], [process.pid for process in processes]).jobs
    jobs.close()
    return [{part.rank: part.pid for part in job.ranks} for job in found]


def test_rays_workers_are_numbered_and_grouped_by_their_own_logs(ray_worker):
    third, second = ray_worker(3, size=4), ray_worker(2, size=4)
    (job,) = found_with_no_log_or_gpu(third, second)
    assert {part.rank: part.pid for part in job.ranks} == {2: second.pid, 3: third.pid}
    assert (job.pid, job.owner.group, job.group_ratio) == (second.pid, "ray-session_1.01000000.run", 0.5)


@pytest.mark.parametrize("logs", [True, False], ids=["of one name", "with no logs"])
def test_two_trials_under_ray_are_told_apart_by_their_stores(ray_worker, logs):
    workers = [ray_worker(rank if logs else None, size=3) for rank in (0, 0, 1, 1, 2, 2)]
    trials = workers[::2], workers[1::2]
    for trial in trials:
        meet_at_a_store(*trial)
    # Its last rank is found first, and is connected to no other but rank 0.
    assert [pids_by_rank(trial[-1]) for trial in trials] == [
        [{rank: worker.pid for rank, worker in enumerate(trial)}] for trial in trials
    ]


@pytest.mark.parametrize(("job_id", "is_read"), [("01000000", False), ("02000000", True)])
def test_only_the_driver_of_a_train_job_is_passed_over(silent, ray_worker, ray_logs, job_id, is_read):
    driver = silent({})
    driver.run(f"log = open('{ray_logs}/python-core-driver-{job_id}ffff_1.log', 'a')")
    driver.run("events = open('events.out.tfevents.1.host', 'a')")
    worker = ray_worker(0)
    findings = Finder(below=os.getpid()).poll(ProcessTable())
    suspects = {suspect.stat.pid: suspect for suspect in findings.suspects}
    assert (driver.pid in suspects, bool(findings.files), suspects[worker.pid].held) == (is_read, is_read, ())


def test_the_thread_that_trains_under_ray_counts_as_the_main_one(ray_worker):
    worker = ray_worker(0)
    worker.run("threading.Thread(target=time.sleep, args=(60,), daemon=True).start()")
    worker.run("done = threading.Event()")
    train = "all(time.thread_time() < 0.1 for _ in iter(int, 1)), done.set(), time.sleep(60)"
    worker.run(f"thread = threading.Thread(target=lambda: ({train}), daemon=True); thread.start(); done.wait()")
    worker.run("open('tid', 'w').write(str(thread.native_id))")
    (job,) = found_with_no_log_or_gpu(worker)
    assert job.main_tid == int(Path(f"/proc/{worker.pid}/cwd/tid").read_text())
