"""The lab's scenarios for a real GPU. With none they are played beside the stand-in driver, with GPM."""

import os
import shutil
import time

from tests.lab.stage import scenario
from tests.support import layouts

IS_REAL = bool(shutil.which("nvidia-smi")) and not os.environ.get("SIMULATED")
HEALTHY_SECONDS = 35


def start(stage, ranks=1, **plan):
    plan = {"step_seconds": 0.05, **plan, **({"python": layouts.torchrun(ranks)} if ranks > 1 else {})}
    job = stage.start("cuda_job", gpu=not IS_REAL, gpus=ranks, gpm=True, **plan)
    stage.rig.wait(lambda: any(each["step"] for each in stage.rig.status()["jobs"]) or time.sleep(1), 180)
    return job


def fault(stage, begin):
    """Only until its alert is due: time on a real GPU is short, and a kernel that spins there must end by itself."""
    stage.fault(begin, seconds=0)


def trains_well(stage, **plan):
    job = start(stage, **plan)
    time.sleep(HEALTHY_SECONDS)
    return job


@scenario(cores=0.5)
def gpu_hugging_face(stage):
    start(stage, hugging_face=True)
    time.sleep(100)


@scenario()
def gpu_small_model(stage):
    start(stage, small=True)
    time.sleep(100)


@scenario(cores=1.5)
def gpu_rank_scores_on_the_cpu(stage):
    job = trains_well(stage, ranks=2)
    job.do(rank1={"step": "score"})
    time.sleep(90)


@scenario("TrainingStalled", "deadlock", within=45)
def gpu_loader_hangs(stage):
    job = trains_well(stage)
    fault(stage, lambda: job.do(loader="hang"))


@scenario("InputStarved", "slow_preprocessing", within=75, cores=1)
def gpu_heavy_decoding(stage):
    job = trains_well(stage, workers=1)
    fault(stage, lambda: job.do(loader="heavy", loader_seconds=0.3))


@scenario("InputStarved", "slow_preprocessing", within=100, cores=0.9)
def gpu_no_workers(stage):
    stage.truth["needs_stacks"] = True
    start(stage, workers=0, loader="heavy", loader_seconds=0.2)
    fault(stage, lambda: None)


@scenario("TrainingStalled", "collective_hang", within=80, cores=1)
def gpu_kernel_spins(stage):
    job = trains_well(stage)
    fault(stage, lambda: job.do(step="spin"))


@scenario("TrainingSlow", "gpu_contention", cores=0.3)
def gpu_second_job(stage):
    trains_well(stage, takes_turns=True)
    fault(stage, lambda: stage.rig.start_trainer("cuda_job", "second", step_seconds=0.15, takes_turns=True))


@scenario("TrainingDied", "crashed", within=20)
def gpu_device_side_assert(stage):
    job = trains_well(stage)
    stage.expects(reason="cuda_error")
    fault(stage, lambda: job.do(step="assert"))


@scenario("OutOfMemorySoon", within=170)
def gpu_memory_leaks(stage):
    job = trains_well(stage)
    fault(stage, lambda: job.do(gpu_leak_ratio=0.15))


@scenario("TrainingStalled", "collective_hang", within=80, cores=1.1)
def gpu_rank_hangs(stage):
    job = trains_well(stage, ranks=2)
    stage.expects(rank="1")
    fault(stage, lambda: job.do(rank1={"step": "hang"}))
