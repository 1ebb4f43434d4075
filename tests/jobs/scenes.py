"""What is done to the real jobs in recordings/. Each function makes the recording of its name: see record.py."""

import os
import signal
import subprocess
import sys
import time

from tests.support import layouts
from tests.support.rig import REPOSITORY, Trainer, free_port

# A trouble goes on this long after its alert, so that a rule which is a little slower still finds it.
SPARE_SECONDS = 4


def trains_well(stage, trainer, **plan):
    stage.start_daemon()
    job = stage.rig.start_trainer(trainer, **plan)
    stage.rig.wait_for_baseline(seconds=300)
    stage.rig.watch(5)
    return job


def lasts_until_alert(stage, count):
    stage.rig.wait_for_alerts(count, 120)
    stage.rig.watch(SPARE_SECONDS)


def starves_hangs_and_finishes(stage, trainer, **plan):
    job = trains_well(stage, trainer, **plan)
    job.do(loader="heavy", loader_seconds=0.4)
    lasts_until_alert(stage, 1)
    stage.mark("starved")
    job.do()
    lasts_until_alert(stage, 2)
    job.do(loader="hang")
    lasts_until_alert(stage, 3)
    stage.mark("hung")
    job.do()
    lasts_until_alert(stage, 4)
    job.do(step="finish")
    job.process.wait(60)
    stage.rig.watch(SPARE_SECONDS)


def tf1_starves_hangs_and_finishes(stage):
    starves_hangs_and_finishes(stage, "tf1_queues")


def tf_data_starves_hangs_and_finishes(stage):
    starves_hangs_and_finishes(stage, "tf_data_loop")


def keras_starves_hangs_and_finishes(stage):
    """It has an epoch of half a second, and writes out only every few of them."""
    starves_hangs_and_finishes(stage, "keras_fit", log_every=12)


def pytorch_starves_hangs_and_finishes(stage):
    starves_hangs_and_finishes(stage, "torch_loader")


def session_hook_hangs(stage):
    trains_well(stage, "tf1_queues", probe=True).do(loader="hang")
    lasts_until_alert(stage, 1)


def queue_drains_beside_a_gpu(stage):
    stage.add_gpus(1)
    job = trains_well(stage, "tf1_queues")
    stage.mark("well")
    job.do(loader="sleepy")
    lasts_until_alert(stage, 1)
    stage.rig.wait(lambda: 0 in stage.rig.run()["queues"].values() or time.sleep(1), 150)


def long_keras_epoch_hangs(stage):
    stage.start_daemon()
    job = stage.rig.start_trainer("keras_fit", log_every=10**6)
    stage.rig.wait(lambda: stage.rig.run().get("job_key") or time.sleep(1), 300)
    stage.rig.watch(25)
    stage.mark("well")
    job.do(loader="hang")
    lasts_until_alert(stage, 1)


def tensorflow_diverges_and_raises(stage):
    job = trains_well(stage, "tf_data_loop")
    job.do(step="nan")
    lasts_until_alert(stage, 1)
    stage.mark("diverged")
    job.do(step="crash")
    lasts_until_alert(stage, 3)


def killed_and_resumed(stage):
    job = trains_well(stage, "bare_loop")
    job.process.kill()
    job.process.wait()
    lasts_until_alert(stage, 1)
    stage.mark("killed")
    stage.rig.start_trainer("bare_loop")
    lasts_until_alert(stage, 2)


def one_rank_starves_hangs_and_crashes(stage):
    stage.add_gpus(2)
    job = trains_well(stage, "torch_ddp", python=layouts.torchrun(2))
    stage.mark("well")
    for count, changes in enumerate([{"loader": "heavy"}, {}, {"step": "hang"}, {}, {"step": "crash"}], 1):
        job.do(rank1=changes)
        lasts_until_alert(stage, count)


def two_hosts_wait(stage):
    """The second host's frames are in two_hosts_wait.far."""
    stage.add_gpus(1)
    far = stage.add_host("far")
    port = free_port()
    jobs = []
    for index, host in enumerate((stage, far)):
        host.rig.isolate(f"host{index}")
        host.start_daemon(discover=True)
        jobs.append(host.rig.start_trainer("torch_ddp", python=layouts.torchrun_on(index, port)))
    stage.facts["group"] = f"127.0.0.1:{port}"
    stage.rig.wait_for_baseline(seconds=300)
    stage.rig.watch(5)
    stage.mark("well")
    jobs[1].do(step="compile")
    stage.rig.watch(12)
    stage.mark("one compiles")
    jobs[1].do(step="hang")
    stage.rig.watch(25)


def rests(stage):
    stage.rig.wait(lambda: any(job["waits_for"] for job in stage.rig.status()["jobs"]) or time.sleep(0.5))
    stage.rig.watch(12)
    stage.mark("rested")


def prompts_and_hangs(stage, prompt):
    prefix, keyboard = layouts.terminal(stage.rig)
    job = trains_well(stage, "bare_loop", prefix=prefix)
    job.do(step=prompt)
    rests(stage)
    job.do(step="hang")
    os.write(keyboard, b"continue\n")
    lasts_until_alert(stage, 1)


def breakpoint_and_hang(stage):
    prompts_and_hangs(stage, "breakpoint")


def input_and_hang(stage):
    prompts_and_hangs(stage, "input")


def trainer_hangs_beside_its_evaluator(stage):
    job = trains_well(stage, "bare_loop")
    stage.rig.start_trainer("sidecar", "sidecar", logdir=str(job.logdir))
    rests(stage)
    job.do(step="hang")
    lasts_until_alert(stage, 1)


def one_of_two_is_stopped(stage):
    job = trains_well(stage, "bare_loop")
    stage.rig.start_trainer("bare_loop", run="other")
    job.process.send_signal(signal.SIGSTOP)
    lasts_until_alert(stage, 1)
    stage.mark("stopped")
    job.process.send_signal(signal.SIGCONT)
    lasts_until_alert(stage, 2)


def two_of_three_unannounced_jobs_fail(stage):
    stage.add_gpus(3)
    stage.rig.isolate()
    stage.start_daemon(discover=True)
    names = ("healthy", "starved", "hung")
    jobs = {name: stage.rig.start_trainer("bare_loop", name, gpu=index) for index, name in enumerate(names)}
    for name in names:
        stage.rig.wait_for_baseline(name)
    stage.rig.watch(4)
    jobs["starved"].do(loader="heavy", loader_seconds=0.3)
    jobs["hung"].do(step="hang")
    stage.rig.wait_for_alerts(2)
    stage.rig.watch(8)


def buffered_writer_trains(stage):
    stage.start_daemon()
    stage.rig.start_trainer("torch_loader", writer="tensorboardX", log_every=4)
    step = stage.rig.wait(lambda: stage.rig.run().get("step"), 120)
    stage.mark("flushed")
    stage.rig.watch(10)
    stage.mark("silent")
    stage.rig.wait(lambda: stage.rig.run()["step"] > step, 120)
    stage.rig.watch(10)


def fills_its_pipe(stage):
    rig = stage.rig
    job = Trainer(rig.folder / "pipe.json", rig.logs, {"case": "pipe"})
    command = [sys.executable, REPOSITORY / "tests/trainers/stuck_jobs.py", job.plan_file]
    rig.spawn("pipe", command, cwd=rig.logs, stderr=subprocess.PIPE)
    rig.wait(lambda: any(seen["usual_steps_per_second"] for seen in rig.status()["jobs"]), 120)
    job.do(step="stuck")
    lasts_until_alert(stage, 1)


def full_pipe_with_stacks_off(stage):
    stage.start_daemon("stacks = false")
    fills_its_pipe(stage)


def full_pipe_and_py_spy_crashes(stage):
    stage.start_daemon(py_spy="kill -SEGV $$")
    fills_its_pipe(stage)


def full_pipe_and_py_spy_hangs(stage):
    stage.start_daemon(py_spy="exec sleep 600")
    fills_its_pipe(stage)
    stage.rig.wait(lambda: stage.rig.status()["advice"], 60)


def restarts_in_vain(stage):
    stage.start_daemon()
    stage.rig.start_trainer("torch_ddp", python=layouts.torchrun(1, "--standalone", "--max-restarts=9"), crash_at=60)
    stage.rig.wait_for_alerts(1, 300)
    stage.rig.watch(SPARE_SECONDS)
