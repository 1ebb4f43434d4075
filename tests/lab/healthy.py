"""Scenarios in which a real job does something that only looks like failure."""

import signal
import time

from tests.lab.stage import scenario


def pauses(stage, seconds, **how):
    stage.trains_well()
    stage.job.do(**how)
    time.sleep(seconds)
    stage.job.do()
    time.sleep(30)


@scenario(cores=0.1, each=["finish", "interrupt", "cancel"])
def ends_by(stage, how):
    job = stage.start(prefix=["env", "--default-signal=INT"])
    stage.trains_well()
    if how == "finish":
        job.do(step="finish")
    else:
        job.process.send_signal(signal.SIGINT if how == "interrupt" else signal.SIGTERM)
    time.sleep(45)


@scenario(cores=0.15)
def long_epochs(stage):
    stage.start("keras_fit", log_every=stage.random.randint(900, 1500))
    time.sleep(240)


@scenario(cores=0.1)
def buffered_log(stage):
    stage.start("torch_loader", writer="tensorboardX", log_every=stage.random.randint(15, 40))
    time.sleep(240)


@scenario(cores=0.35)
def compiles_first(stage):
    stage.start()
    stage.job.do(step="compile")
    time.sleep(stage.random.uniform(80, 110))
    stage.job.do()
    time.sleep(50)


@scenario(cores=0.35)
def shuffle_refill(stage):
    stage.start("tf_data_loop")
    pauses(stage, stage.random.uniform(75, 110), loader="refill")


@scenario(cores=0.1, each=["save", "evaluate"])
def pauses_to(stage, what):
    stage.start()
    pauses(stage, stage.random.uniform(75, 110), step=what)


@scenario(cores=0.3)
def epoch_edges(stage):
    stage.start("torch_loader", workers=2, epoch_steps=stage.random.randint(100, 200))
    time.sleep(120)


@scenario(cores=0.1)
def longer_sequences(stage):
    stage.start()
    pauses(stage, 100, step_seconds=stage.plan["step_seconds"] * stage.random.uniform(1.8, 2.4))


@scenario(cores=0.05)
def resumed(stage):
    job = stage.start("bare_loop")
    stage.trains_well()
    job.process.terminate()
    time.sleep(15)
    stage.rig.start_trainer("bare_loop", **stage.plan | {"first_step": 50, "step_seconds": 0.4})
    time.sleep(90)


@scenario(cores=0.05)
def sweep(stage):
    job = stage.start("bare_loop")
    stage.trains_well()
    job.do(trial="-second", step_seconds=stage.plan["step_seconds"] * 5)
    time.sleep(100)


@scenario(cores=0.1)
def small_model(stage):
    stage.start(gpu=True, step_seconds=0.005, idle_seconds=stage.random.uniform(0.05, 0.1))
    time.sleep(120)


@scenario(cores=0.05)
def overflow_steps(stage):
    stage.start("bare_loop", step_seconds=2, log_every=1, overflows=stage.random.randint(8, 14))
    time.sleep(100)


@scenario(cores=0.05)
def suspended_host(stage):
    """As when a virtual machine is paused: the job and the daemon stop together, and the clocks run on."""
    job = stage.start("bare_loop")
    stage.trains_well()
    for number, seconds in ((signal.SIGSTOP, stage.random.uniform(50, 70)), (signal.SIGCONT, 50)):
        for process in (stage.rig.daemon, job.process):
            process.send_signal(number)
        time.sleep(seconds)
