"""Scenarios that plant one fault in a real job, on the host."""

import os
import shutil
import signal
import sys
import time

import psutil

from tests.lab.stage import scenario

WITHOUT_QUEUES = ["tf_data_loop", "keras_fit", "torch_loader"]


@scenario("TrainingStalled", "deadlock", within=45, each=WITHOUT_QUEUES)
def hung_loader(stage, trainer):
    stage.start(trainer)
    stage.trains_well()
    stage.plants(loader="hang")


@scenario("TrainingStalled", "deadlock", within=45, cores=0.1, each=["tf1_queues", "bare_loop"])
def polls_for_ever(stage, trainer):
    stage.start(trainer, gpu=True)
    stage.trains_well()
    stage.plants(step="poll")


@scenario("TrainingStalled", "deadlock", within=315, cores=0.1)
def polls_for_ever_with_no_gpu(stage):
    stage.start("keras_fit", gpu=False)
    stage.trains_well()
    stage.plants(step="poll")


@scenario("InputStarved", "unknown", cores=0.4, each=["tf_data_loop", "keras_fit"])
def slow_data_service(stage, trainer):
    """A small model at full speed with no GPU, whose loader comes to sleep on something that cannot be seen."""
    stage.start(trainer, gpu=False, step_seconds=0.002, log_every=stage.random.choice([20, 100, 300]))
    stage.trains_well()
    stage.plants(loader="sleepy", loader_seconds=stage.random.uniform(0.05, 0.4))


@scenario("TrainingStalled", "empty_queue", within=45)
def hung_feeder(stage):
    stage.start("tf1_queues")
    stage.trains_well()
    stage.plants(loader="hang")


@scenario("TrainingStalled", "empty_queue", within=45)
def runners_never_started(stage):
    stage.start("tf1_queues", runners=False)
    stage.from_the_start()


@scenario("TrainingStalled", "suspended", within=45, cores=0.1)
def stopped(stage):
    process = stage.start().process
    stage.trains_well()
    stage.fault(lambda: process.send_signal(signal.SIGSTOP), mend=lambda: process.send_signal(signal.SIGCONT))


@scenario("TrainingStalled", "worker_died", within=45, cores=0.1)
def pool_worker_killed(stage):
    job = stage.start("bare_loop", pool=True, loader="sleepy", loader_seconds=0.005)
    stage.trains_well()

    def kill_one_in_its_batch():
        job.do(loader_seconds=2)
        time.sleep(1)
        psutil.Process(job.process.pid).children()[0].kill()

    stage.fault(kill_one_in_its_batch)


@scenario("TrainingDied", "worker_died", within=20, cores=0.1)
def loader_worker_segfaults(stage):
    job = stage.start("torch_loader")
    stage.trains_well()
    stage.fault(lambda: psutil.Process(job.process.pid).children()[0].send_signal(signal.SIGSEGV))


@scenario("TrainingStalled", "collective_hang", cores=1)
def collective_spins(stage):
    stage.start(gpu=True)
    stage.trains_well()
    stage.plants(step="spin")


@scenario("TrainingStalled", within=1860, cores=0.05)
def endless_validation(stage):
    stage.start("bare_loop")
    stage.trains_well()
    stage.plants(step="evaluate")


@scenario("InputStarved", "slow_preprocessing", cores=0.7, each=["tf1_queues", *WITHOUT_QUEUES])
def heavy_decoding(stage, trainer):
    stage.start(trainer, workers=1)
    stage.trains_well()
    stage.plants(loader="heavy", loader_seconds=stage.severity())


@scenario("InputStarved", "slow_preprocessing", cores=1)
def starved_from_the_start(stage):
    stage.start("torch_loader", workers=1, loader="heavy", loader_seconds=stage.random.uniform(0.5, 0.9))
    stage.from_the_start()


@scenario("InputStarved", "cpu_affinity", cores=1)
def workers_on_one_core(stage):
    core = max(os.sched_getaffinity(0))
    stage.start(
        "torch_loader", gpu=True, workers=4, pin=core, loader="heavy", loader_seconds=stage.random.uniform(0.4, 0.6)
    )
    stage.from_the_start()


@scenario("InputStarved", "cpu_contention", cores=0.9)
def noisy_neighbour(stage):
    pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    stage.start("tf_data_loop", gpu=True, prefix=pinned, step_seconds=0.1, loader="heavy", loader_seconds=0.04)
    stage.trains_well()
    neighbours = []

    def arrive():
        for index in range(stage.random.randint(6, 9)):
            neighbours.append(stage.rig.spawn(f"neighbour{index}", [*pinned, sys.executable, "-c", "while True: pass"]))

    stage.fault(arrive, mend=lambda: [each.kill() for each in neighbours])


@scenario("TrainingSlow", "gpu_throttled", cores=0.1)
def hot_gpu(stage):
    job = stage.start(gpu=True)
    stage.trains_well()
    factor = stage.random.uniform(2, 3.5)

    def overheat():
        stage.driver.set("gpu0", clock=1400 / factor, temperature=91, reasons=0x60, power=230000)
        job.do(step_seconds=stage.plan["step_seconds"] * factor)

    stage.fault(overheat, mend=lambda: (stage.driver.set("gpu0"), job.do()))


@scenario("GpuFault", within=20, cores=0.05, each=["xid", "ecc"])
def fatal(stage, kind):
    stage.start("bare_loop", gpu=True)
    stage.trains_well()
    xid = stage.random.choice([48, 79, 119])
    stage.fault(lambda: stage.driver.set("xid0", xid=xid) if kind == "xid" else stage.driver.set("gpu0", ecc=2))


@scenario("TrainingDied", "crashed", within=20, cores=0.1)
def exception(stage):
    job = stage.start()
    stage.trains_well()
    stage.fault(lambda: job.do(step="crash"))


@scenario("LossNotFinite", cores=0.05, each=["loss", "gradient"])
def diverged(stage, kind):
    stage.start("bare_loop", save_seconds=10)
    stage.trains_well()
    stage.plants(**{"step": "nan"} if kind == "loss" else {"grad_norm": "nan"})


@scenario("CheckpointOverdue", cores=0.05)
def stops_saving(stage):
    seconds = stage.random.randint(12, 18)
    stage.start("bare_loop", save_seconds=seconds)
    time.sleep(5.5 * seconds)
    stage.plants(save_seconds=10**6)


@scenario("WatcherBlind", cores=0.05)
def log_deleted(stage):
    job = stage.start("bare_loop")
    stage.trains_well()
    stage.fault(lambda: shutil.rmtree(job.logdir))
