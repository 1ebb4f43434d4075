"""What a scenario is played on: a daemon on default settings, a seeded job, and the truth about what was done to it."""

import json
import os
import random
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support.nvml import Driver
from tests.support.rig import REPOSITORY, Rig

BUILD = REPOSITORY / "build"
TF1_PYTHON = BUILD / "tf1" / "bin" / "python"
SCENARIOS = {}
# Long enough to score a slower rule, and to show that an alert holds.
FAULT_SECONDS = float(os.environ.get("FAULT_SECONDS", "360"))


@dataclass(frozen=True)
class Scenario:
    name: str
    play: object
    alert: str | None  # None for a healthy job
    cause: str
    within_seconds: float
    cores: float  # about what it takes, so that the lab can run several at once
    disks: tuple | None  # the guest's, by their limit in operations a second; None runs on the host
    may_warn: bool = False  # nothing tells it from a fault, so only a page is false


def scenario(alert=None, cause="unknown", within=90, cores=0.2, disks=None, each=(None,), may_warn=False):
    """With `each`, one scenario for each value, which is passed on and ends its name."""

    def register(play):
        for value in each:
            name = play.__name__ if value is None else f"{play.__name__}_{value}"
            bound = play if value is None else lambda stage, value=value: play(stage, value)
            SCENARIOS[name] = Scenario(name, bound, alert, cause, within, cores, disks, may_warn)
        return play

    return register


class Stage:
    def __init__(self, scenario, seed, folder):
        self.scenario, self.random = scenario, random.Random(f"{scenario.name}/{seed}")
        self.rig = Rig(folder)
        self.driver = self.job = None
        self.truth = {"scenario": scenario.name, "seed": seed, "onset": None, "mended": None}

    def start(self, trainer=None, gpu=None, gpus=1, gpm=False, daemon=True, discover=False, **options):
        """Starts the daemon and a job. What is not given is drawn by the seed."""
        draw = self.random
        if gpu or (gpu is None and draw.random() < 0.6):
            self.driver = Driver(BUILD / "nvml", self.rig.folder / "driver")
            self.driver.set("driver", count=gpus)
            for index in range(gpus * gpm):
                self.driver.set(f"gpu{index}", gpm=1)
            self.rig.environment |= self.driver.environment
        trainer = trainer or draw.choice(["tf_data_loop", "keras_fit", "torch_loader", "bare_loop"])
        step_seconds = round(draw.uniform(0.04, 0.12), 3)
        logged_seconds = draw.uniform(1, 3) if trainer == "keras_fit" else draw.uniform(0, 0.8)
        plan = {"step_seconds": step_seconds, "log_every": max(1, round(logged_seconds / step_seconds))}
        if trainer == "torch_loader":
            plan["workers"] = draw.choice([1, 2])
        self.plan = plan | options
        self.truth |= {"trainer": trainer, "gpu": bool(self.driver), "plan": self.plan}
        if daemon:
            self.start_daemon(discover)
        self.job = self.rig.start_trainer(trainer, **self.plan)
        return self.job

    def start_daemon(self, discover):
        program = [sys.executable, Path(__file__).with_name("recording_daemon.py")]
        self.rig.start_daemon("", program=program, seconds=300, discover=discover)

    def expects(self, run="", also=None, needs_stacks=False, **labels):
        """The end of the alert's run and its labels; `also` is the alert, cause and run of a second job's."""
        self.truth |= {"run": run, "also": also, "labels": labels, "needs_stacks": needs_stacks}

    def trains_well(self):
        self.rig.wait_for_baseline(seconds=600)
        time.sleep(self.random.uniform(15, 30))

    def severity(self):
        """Seconds a batch that make the loaders 4 to 10 times too slow."""
        return round(self.plan["step_seconds"] * self.plan.get("workers", 1) * self.random.uniform(4, 10), 2)

    def fault(self, begin, mend=None, seconds=FAULT_SECONDS):
        """It lasts a set time, whatever the daemon says, so that other rules can be scored on the same frames."""
        self.truth["onset"] = time.time()
        begin()
        time.sleep(max(seconds, self.scenario.within_seconds + 15))
        if mend:
            self.truth["mended"] = time.time()
            mend()
            time.sleep(45)

    def from_the_start(self):
        """For a job that was never well: its trouble begins when it opens its log."""
        self.rig.wait(lambda: any(self.job.logdir.rglob("*tfevents*")), 300)
        self.fault(lambda: None)

    def plants(self, **changes):
        self.fault(lambda: self.job.do(**changes), mend=self.job.do)

    def shell(self, command):
        assert self.scenario.disks is not None, "only the guest may be changed"
        subprocess.run(command, shell=True, check=True)

    def cgroup(self, name="job"):
        """A new cgroup in the guest, and the prefix that starts a command inside it."""
        path = f"/sys/fs/cgroup/{name}"
        self.shell(f"echo +cpu +memory +io > /sys/fs/cgroup/cgroup.subtree_control; mkdir {path}")
        return path, ["sh", "-c", f'echo $$ > {path}/cgroup.procs; exec "$@"', "sh"]

    def play(self):
        try:
            self.scenario.play(self)
            self.rig.stop_daemon()  # between two frames
            self.truth["delivered"] = self.rig.receiver.alerts
            (self.rig.folder / "truth.json").write_text(json.dumps(self.truth, indent=1, default=str))
        finally:
            self.rig.close()
