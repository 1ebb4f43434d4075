"""Scenarios that simple rules get wrong: hangs that look busy, faults from the first step, and their look-alikes."""

import os
import signal
import socket
import subprocess
import sys
import time

from tests.lab.stage import TF1_PYTHON, scenario
from tests.support import layouts


@scenario("TrainingStalled", "busy_loop", within=300, cores=0.25, each=["worker", "main_process"])
def retries_for_ever_in_a(stage, where):
    stage.start("torch_loader", workers=2 if where == "worker" else 0)
    stage.trains_well()
    stage.expects(needs_stacks=where != "worker")
    stage.plants(loader="retry")


@scenario("TrainingStalled", "busy_loop", within=300, cores=0.3)
def reads_an_empty_file(stage):
    stage.start("tf1_mistakes", python=TF1_PYTHON, case="empty_records")
    stage.from_the_start()


@scenario(cores=0.25, each=["score", "compile", "refill"])
def takes_six_minutes_to(stage, what):
    stage.start("torch_loader", workers=1)
    stage.trains_well()
    stage.job.do(**{"loader" if what == "refill" else "step": what})
    time.sleep(360)
    stage.job.do()
    time.sleep(30)


@scenario("TrainingStalled", "empty_queue", within=45, cores=0.1)
def reader_without_runners(stage):
    stage.start("tf1_mistakes", python=TF1_PYTHON, case="reader_without_runners")
    stage.from_the_start()


@scenario("TrainingStalled", "deadlock", within=45, cores=0.15, each=["gpu", "cpu"])
def hangs_in_the_second_epoch_on_a(stage, device):
    steps, case = stage.random.randint(300, 500), "fork_with_a_lock_held"
    job = stage.start("tf1_mistakes", device == "gpu", python=TF1_PYTHON, case=case, epoch_steps=steps, counter=True)
    stage.rig.wait(lambda: job.truth()[0] > steps / 2, 300)
    job.do(step="lock")
    stage.rig.wait(lambda: job.truth()[0] >= steps, 300)
    stage.fault(lambda: None)


@scenario("TrainingStalled", "exit_hang", within=300, cores=0.05)
def hangs_at_exit(stage):
    job = stage.start("bare_loop", gpu=True, leaves_a_child=True)
    stage.trains_well()
    stage.expects(needs_stacks=True)
    stage.fault(lambda: job.do(step="finish"))


@scenario("InputStarved", "slow_preprocessing", within=120, cores=0.9)
def loads_in_the_main_process(stage):
    stage.start("torch_loader", gpu=True, workers=0, step_seconds=0.05, loader="heavy", loader_seconds=0.3)
    stage.expects(needs_stacks=True)
    stage.from_the_start()


@scenario("InputStarved", "slow_preprocessing", cores=1)
def heavy_decoding_on_a_busy_host(stage):
    pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    stage.start("tf_data_loop", gpu=True, prefix=pinned)
    for index in range(2):
        stage.rig.spawn(f"neighbour{index}", [*pinned, sys.executable, "-c", "while True: pass"])
    stage.trains_well()
    stage.plants(loader="heavy", loader_seconds=stage.severity())


@scenario("TrainingStalled", "deadlock", within=45, cores=0.1, each=["first", "second"])
def of_two_in_one_folder_hangs_the(stage, which):
    first = stage.start("bare_loop", gpu=False)
    time.sleep(3)
    second = stage.rig.start_trainer("bare_loop", "second", **stage.plan, logdir=str(first.logdir))
    stage.trains_well()
    job = first if which == "first" else second
    stage.expects(pid=str(job.process.pid))
    stage.fault(lambda: job.do(step="hang"), mend=job.do)


@scenario("TrainingStalled", "deadlock", within=45, cores=0.05, each=["train_pdb", "train_x_ray", "ppo"])
def hangs_by_the_name(stage, name):
    stage.start("bare_loop", alias=f"{name}.py", **{"tag": "rollout/ep_rew_mean"} if name == "ppo" else {})
    stage.trains_well()
    stage.plants(step="hang")


@scenario(cores=0.05, may_warn=True)
def learner_waits_for_service(stage):
    """A service elsewhere does not show by its work, so only the log's tags and the connection tell."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        stage.start("bare_loop", actor_port=server.getsockname()[1], tag="rollout/ep_rew_mean")
        with server.accept()[0] as learner:
            for seconds, pause in ((45, stage.random.uniform(90, 120)), (30, 0)):
                until = time.time() + seconds
                while time.time() < until:
                    learner.send(learner.recv(1))
                time.sleep(pause)


@scenario(cores=0.3)
def lightning_is_interrupted_with_output_to_a_file(stage):
    interrupt_lightning(stage, "file")


@scenario(cores=0.3, may_warn=True)
def lightning_is_interrupted_with_output_to_a_terminal(stage):
    """There nothing tells its answer to Ctrl-C from a crash."""
    interrupt_lightning(stage, "terminal")


def interrupt_lightning(stage, where):
    prefix = ["env", "--default-signal=INT"]
    if where == "terminal":
        inside, screen = layouts.terminal(stage.rig)
        prefix += inside
        stage.rig.spawn("screen", ["cat"], stdin=screen, stdout=subprocess.DEVNULL)
    job = stage.start("lightning_csv", gpu=False, prefix=prefix, step_seconds=0.02, log_every=1)
    stage.rig.wait(lambda: any(each["step"] for each in stage.rig.status()["jobs"]) or time.sleep(1), 300)
    time.sleep(10)
    job.process.send_signal(signal.SIGINT)
    assert job.process.wait(60) == 1
    time.sleep(15)
