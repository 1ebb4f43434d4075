"""Each scenario plants one fault in a real job, or has it do something that only looks like one."""

import signal
import time

from tests.lab.stage import TF1_PYTHON, scenario

WITHOUT_QUEUES = ["tf_data_loop", "keras_fit", "torch_loader"]


@scenario("TrainingStalled", "deadlock", within=45, each=WITHOUT_QUEUES)
def hung_loader(stage, trainer):
    stage.start(trainer)
    stage.trains_well()
    stage.plants(loader="hang")


@scenario("TrainingStalled", "empty_queue", within=45)
def hung_feeder(stage):
    stage.start("tf1_queues")
    stage.trains_well()
    stage.plants(loader="hang")


@scenario("TrainingStalled", "suspended", within=45)
def stopped(stage):
    process = stage.start().process
    stage.trains_well()
    stage.fault(lambda: process.send_signal(signal.SIGSTOP), mend=lambda: process.send_signal(signal.SIGCONT))


@scenario("InputStarved", "slow_preprocessing", cores=0.8, each=["tf1_queues", *WITHOUT_QUEUES])
def heavy_decoding(stage, trainer):
    stage.start(trainer, workers=1)
    stage.trains_well()
    stage.plants(loader="heavy", loader_seconds=stage.severity())


@scenario("InputStarved", "swapping", cores=1, disks=(200,))
def swapping(stage):
    """The founding case, on TensorFlow 1.15: the job swaps inside its limit, its queue drains, and its GPU waits."""
    stage.shell("mkswap -q /dev/vda && swapon /dev/vda")
    cgroup, inside = stage.cgroup()
    stage.start(
        "tf1_queues", gpu=True, prefix=inside, python=TF1_PYTHON, step_seconds=0.15, data_set_mib=400, records=64
    )
    stage.trains_well()
    limit = stage.random.randint(300, 380)
    stage.fault(
        lambda: stage.shell(f"echo {limit}M > {cgroup}/memory.high"),
        mend=lambda: stage.shell(f"echo max > {cgroup}/memory.high; swapoff /dev/vda"),
    )


@scenario("TrainingDied", "crashed", within=20)
def exception(stage):
    job = stage.start()
    stage.trains_well()
    stage.fault(lambda: job.do(step="crash"))


@scenario()
def clean_finish(stage):
    job = stage.start()
    stage.trains_well()
    job.do(step="finish")
    time.sleep(60)


@scenario()
def long_epochs(stage):
    stage.start("keras_fit", log_every=stage.random.randint(900, 1500))
    time.sleep(240)


@scenario()
def buffered_log(stage):
    stage.start("torch_loader", writer="tensorboardX", log_every=stage.random.randint(15, 40))
    time.sleep(240)
