"""Scenarios of jobs as they really run: unannounced, side by side, in containers, under schedulers, with many ranks."""

import os
import time

from tests.lab import slurm
from tests.lab.guest_faults import PACE
from tests.lab.stage import scenario
from tests.support import layouts
from tests.support.rig import free_port


def start_ranks(stage, gpu=None, flags=(), **plan):
    """Returns one of the ranks that do not log."""
    ranks = stage.random.choice([2, 3])
    stage.start("torch_ddp", gpu=gpu, gpus=ranks, python=layouts.torchrun(ranks, *flags), **plan)
    return stage.random.randrange(1, ranks)


def plants_in(stage, rank, **changes):
    stage.expects(rank=str(rank))
    stage.plants(**{f"rank{rank}": changes})


@scenario("TrainingStalled", "deadlock", within=45, each=["tf_data_loop", "torch_loader"])
def hangs_with_no_logdir_given(stage, trainer):
    stage.rig.isolate()
    stage.start(trainer, discover=True)
    stage.trains_well()
    stage.expects(run="/logs/run")
    stage.plants(loader="hang")


@scenario("TrainingStalled", "deadlock", within=45, cores=0.05)
def hangs_with_no_log(stage):
    stage.start("bare_loop", gpu=True, logs=False)
    time.sleep(stage.random.uniform(55, 80))
    stage.plants(step="hang")


@scenario("TrainingStalled", "deadlock", within=45, cores=0.05, each=["hang", "poll"])
def hung_before_the_daemon(stage, how):
    stage.rig.isolate()
    job = stage.start("bare_loop", daemon=False, gpu=True if how == "poll" else None)
    time.sleep(stage.random.uniform(30, 45))
    job.do(step=how)
    time.sleep(stage.random.uniform(110, 140))
    stage.fault(lambda: stage.start_daemon(discover=True), mend=job.do)


@scenario("TrainingStalled", "deadlock", cores=0.7)
def three_jobs_from_one_shell(stage):
    """One is healthy, one is starved and one hangs."""
    stage.start("bare_loop", gpu=True, gpus=3)
    jobs = {
        name: stage.rig.start_trainer("bare_loop", name, **stage.plan, gpu=index)
        for index, name in enumerate(("starved", "hung"), 1)
    }
    stage.trains_well()
    stage.expects(run="/hung", also=("InputStarved", "slow_preprocessing", "/starved"))
    stage.fault(
        lambda: (jobs["hung"].do(step="hang"), jobs["starved"].do(loader="heavy", loader_seconds=stage.severity())),
        mend=lambda: [job.do() for job in jobs.values()],
    )


@scenario("TrainingSlow", "gpu_contention", cores=0.1)
def second_job_on_the_gpu(stage):
    stage.start("bare_loop", gpu=True, takes_turns=True)
    stage.trains_well()
    plan, others = stage.plan | {"step_seconds": stage.plan["step_seconds"] * stage.random.uniform(1.2, 3)}, []
    stage.expects(run="/run")
    stage.fault(
        lambda: others.append(stage.rig.start_trainer("bare_loop", "second", **plan)),
        mend=lambda: others[0].do(step="finish"),
    )


@scenario("TrainingStalled", "deadlock", within=45, each=["private", "mounted"])
def hangs_in_a_container(stage, logs):
    """PyTorch holds no descriptor, and names its file by the container's host and pid."""
    stage.rig.isolate()
    mounts = ["--bind", stage.rig.logs, "/mnt/logs"] if logs == "mounted" else []
    trainer = "torch_loader" if logs == "mounted" else stage.random.choice(["torch_loader", "tf_data_loop"])
    stage.start(trainer, prefix=layouts.container(*mounts), discover=not mounts, logdir="/mnt/logs/run")
    stage.trains_well()
    stage.expects(run=str(stage.rig.logs / "run") if mounts else "/mnt/logs/run")
    stage.plants(loader="hang")


@scenario("InputStarved", "slow_preprocessing", cores=1.8)
def one_rank_is_starved(stage):
    rank = start_ranks(stage, gpu=True, workers=stage.random.choice([0, 1]))
    stage.trains_well()
    plants_in(stage, rank, loader="heavy", loader_seconds=stage.plan["step_seconds"] * stage.random.uniform(4, 10))


@scenario("TrainingSlow", "straggler", cores=1.5)
def one_rank_is_slow(stage):
    rank = start_ranks(stage, gpu=True)
    stage.trains_well()
    plants_in(stage, rank, step_seconds=stage.plan["step_seconds"] * stage.random.uniform(2.2, 4))


@scenario("TrainingStalled", "collective_hang", cores=1.5, each=["torchrun", "gloo", "spawn", "tensorflow"])
def one_rank_hangs(stage, layout):
    rank = 1
    if layout == "tensorflow":
        stage.start("tf_multi_worker", gpus=2, prefix=layouts.tensorflow_workers(2))
    elif layout == "spawn":
        stage.start("torch_ddp", gpus=2, spawn=2, port=free_port())
    else:
        rank = start_ranks(stage, gpu=layout == "torchrun")
    stage.trains_well()
    plants_in(stage, rank, step="hang")


@scenario("TrainingDied", "crashed", within=20, cores=0.3)
def one_rank_crashes(stage):
    rank = start_ranks(stage)
    stage.trains_well()
    stage.fault(lambda: stage.job.do(**{f"rank{rank}": {"step": "crash"}}))


@scenario("TrainingDied", "crashed", within=150, cores=0.8)
def restarts_get_nowhere(stage):
    flags = ["--standalone", "--max-restarts=100"]
    stage.start("torch_ddp", gpus=1, python=layouts.torchrun(1, *flags), crash_at=stage.random.randint(120, 200))
    stage.from_the_start()


@scenario(cores=0.3)
def restarted_once(stage):
    start_ranks(stage, flags=["--standalone", "--max-restarts=3"])
    stage.trains_well()
    stage.job.do(step="crash")
    time.sleep(1)
    stage.job.do()
    time.sleep(90)


@scenario(cores=1.5, each=["compile", "evaluate", "save"])
def ranks_wait_for_one_to(stage, what):
    start_ranks(stage, gpu=True)
    stage.trains_well()
    stage.job.do(rank0={"step": what})
    time.sleep(stage.random.uniform(95, 120))
    stage.job.do()
    time.sleep(30)


def start_on_two_hosts(stage):
    """The other host has no daemon, and a pid namespace keeps it out of this one's sight."""
    port = free_port()
    far = stage.rig.start_trainer("torch_ddp", "far", python=layouts.torchrun_on(1, port), step_seconds=0.02)
    stage.rig.isolate()
    stage.start("torch_ddp", python=layouts.torchrun_on(0, port))
    stage.trains_well()
    return far


@scenario(cores=1)
def barrier_on_another_host(stage):
    far = start_on_two_hosts(stage)
    far.do(step="save")
    time.sleep(stage.random.uniform(100, 130))
    far.do()
    time.sleep(30)


@scenario("TrainingStalled", "collective_hang", within=630, cores=0.1)
def hang_on_another_host(stage):
    far = start_on_two_hosts(stage)
    stage.fault(lambda: far.do(step="hang"), mend=far.do)


@scenario(cores=0.1)
def notebook_between_cells(stage):
    job = stage.start("notebook")
    stage.trains_well()
    job.do(step="finish")
    time.sleep(120)


@scenario(cores=0.05, each=["breakpoint", "input"])
def stops_at(stage, what):
    prefix, keyboard = layouts.terminal(stage.rig)
    job = stage.start("bare_loop", prefix=prefix)
    stage.trains_well()
    job.do(step=what)
    time.sleep(110)
    job.do()
    os.write(keyboard, b"continue\n")
    time.sleep(20)


@scenario(cores=0.1)
def sidecar_evaluator(stage):
    job = stage.start("bare_loop", gpus=2, save_seconds=stage.random.uniform(100, 120))
    stage.rig.start_trainer("sidecar", "sidecar", logdir=str(job.logdir))
    time.sleep(250)


@scenario(cores=0.35)
def learner_waits_for_actor(stage):
    port = free_port()
    actor = stage.rig.start_trainer("actor", "actor", actor_port=port)
    stage.start("bare_loop", actor_port=port)
    stage.trains_well()
    actor.do(rollout="long")
    time.sleep(stage.random.uniform(90, 120))
    actor.do()
    time.sleep(30)


@scenario("GpuIdle", within=660, cores=0.05)
def fell_back_to_the_cpu(stage):
    stage.start("bare_loop", gpu=True, on_cpu=True)
    stage.from_the_start()


@scenario("TrainingStalled", "deadlock", within=255, cores=0.02)
def finishes_and_never_exits(stage):
    job = stage.start("bare_loop", gpu=True, lingers=True)
    stage.trains_well()
    stage.fault(lambda: job.do(step="finish"))


def start_under_slurm(stage, script, *flags, **plan):
    stage.shell(f"set -e; {slurm.START}chmod 777 {stage.rig.folder} {stage.rig.logs}")
    stage.start("bare_loop", gpu=False, prefix=slurm.sbatch(script, *flags), **PACE, **plan)
    stage.trains_well()


@scenario("TrainingStalled", "deadlock", within=45, cores=0.5, disks=())
def slurm_job_hangs(stage):
    start_under_slurm(stage, 'srun "$@"')
    stage.expects(slurm_job="1", user="ada")
    # Not "hang", whose look at the plan costs so much in the guest that it passes for a slow step.
    stage.fault(lambda: stage.job.do(step="block"), mend=lambda: stage.shell("scancel 1"))


@scenario(cores=0.5, disks=())
def slurm_time_limit(stage):
    """The job ignores SIGTERM, as one that is busy saving does, and gets SIGKILL."""
    start_under_slurm(stage, stage.random.choice(['"$@"', 'exec "$@"']), "--time=2", ignores_sigterm=True)
    stage.rig.wait(lambda: stage.rig.run()["state"] not in ("running", "waiting") or time.sleep(2), 300)
    time.sleep(20)
