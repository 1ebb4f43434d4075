"""Scenarios in which a framework logs only what it does by default, and the daemon is given no LOGDIR."""

import bisect
import contextlib
import re
import time

from tests.lab.stage import scenario

SETUPS = {
    "hugging_face": ("hf_trainer", {}),
    "lightning_rich": ("lightning_csv", {}),
    "lightning_tqdm": ("lightning_csv", {"bar": "tqdm"}),
    "keras": ("keras_console", {}),
    "wandb": ("wandb_loop", {}),
    "flax": ("flax_loop", {"log_every": 10}),
    "print": ("print_loop", {}),
}
# Most of it is the framework's import, which must not slow the others' steps.
CORES = 0.35
NAN = re.compile(rb"\bnan\b", re.IGNORECASE)


def start(stage, setup, turn, **options):
    """Returns at the first step. Each set-up has a GPU in two of its four scenarios, and the next seed swaps them."""
    trainer, plan = SETUPS[setup]
    gpu = (list(SETUPS).index(setup) + turn + stage.truth["seed"]) % 2 == 0
    # Quick steps keep a scenario short, as these writers flush by a count of steps or bytes.
    plan = {"step_seconds": round(stage.random.uniform(0.04, 0.06), 3), "log_every": 1, **plan, **options}
    stage.rig.isolate()
    job = stage.start(trainer, gpu=gpu, discover=True, alias="main.py", counter=True, **plan)
    stage.rig.wait(lambda: job.truth()[0], 300)
    return job


def trains_well(stage, setup, turn):
    job = start(stage, setup, turn)
    time.sleep(stage.random.uniform(40, 50))
    return job


def figures(stage, seconds):
    """The step and the rate, each as shown and as it was, when the daemon last showed a new step.

    Between two flushes of a buffered log, no reader could know the step.
    """
    truths, latest, began = [], {}, time.time()
    while time.time() < began + seconds:
        truths.append(stage.job.truth())
        status = stage.rig.status()
        shown = next((each for each in status["runs"] if each.get("step")), {})
        if shown.get("step") != latest.get("step"):
            latest = shown | {"time": status["time"]}
        time.sleep(0.2)
    # A step that last moved in the first half is held against the end.
    at = latest["time"] if latest.get("time", 0) > began + seconds / 2 else time.time()
    step, wall_time = truths[bisect.bisect(truths, at, key=lambda truth: truth[1]) - 1]
    rate = (step - truths[0][0]) / (wall_time - truths[0][1])
    return {"step": (latest.get("step"), step), "rate": (latest.get("steps_per_second"), round(rate, 2))}


def nan_is_in_a_file(stage):
    logs = [path for pattern in ("*.csv", "*.wandb", "trainer_state.json") for path in stage.job.logdir.rglob(pattern)]
    with contextlib.suppress(FileNotFoundError):
        return any(NAN.search(path.read_bytes()) for path in (stage.rig.folder / "run.log", *logs))


@scenario(cores=CORES, each=SETUPS)
def default_finishes(stage, setup):
    job = start(stage, setup, 0, **{"eval_every": 700} if setup == "hugging_face" else {})
    stage.truth["figures"] = figures(stage, 90)
    job.do(step="finish")
    assert job.process.wait(60) == 0
    time.sleep(45)


@scenario("TrainingStalled", "deadlock", within=45, cores=CORES, each=SETUPS)
def default_hangs(stage, setup):
    job = trains_well(stage, setup, 0)
    stage.fault(lambda: job.do(step="hang"))


@scenario("TrainingSlow", cores=CORES, each=SETUPS)
def default_slows(stage, setup):
    job = trains_well(stage, setup, 1)
    # The framework's own work is part of a step, so five times the wait alone would be less than fivefold.
    first_step, first_time = job.truth()
    time.sleep(3)
    step, wall_time = job.truth()
    whole_seconds = (wall_time - first_time) / (step - first_step)
    stage.fault(lambda: job.do(step_seconds=stage.plan["step_seconds"] + 4 * whole_seconds))


@scenario("LossNotFinite", within=20, cores=CORES, each=SETUPS)
def default_diverges(stage, setup):
    """The clock starts when the NaN reaches a file."""
    job = trains_well(stage, setup, 1)
    assert not nan_is_in_a_file(stage)
    job.do(step="nan")
    planted = time.time()
    stage.rig.wait(lambda: nan_is_in_a_file(stage) or time.sleep(0.1), 120)
    stage.truth["nan_delay_seconds"] = time.time() - planted
    stage.fault(lambda: None)
