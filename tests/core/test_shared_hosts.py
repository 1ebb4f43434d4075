"""Jobs with no log, rest that is no failure, schedulers, and wasted GPUs."""

import signal

import pytest

from tests.support.story import GIB, PID, Story, once
from tfwatchd.core import engine
from tfwatchd.core.frame import GpuProcess, MainWait, Neighbour, Owner, Purpose, Wait
from tfwatchd.core.snapshot import RunState

ADA = ("owner", Owner(user="ada", slurm_job="77"))
LAUNCHED = (("launcher_key", "9-9"),)


def trained(minutes=3, **scene):
    return Story(**scene).trains(minutes).mark()


def purpose(name):
    return {"job_fields": (("purpose", name),)}


def test_a_job_with_no_log_hangs_under_its_pid_and_its_owners_names():
    story = trained(logs=False, job_fields=(ADA,)).rests(minutes=2).trains(minutes=1)
    assert story.alerts == once("TrainingStalled", "deadlock")
    told = story.told[0]
    assert (told.run, told.labels) == ("", (("pid", "100"), ("user", "ada"), ("slurm_job", "77")))
    assert told.summary.startswith("python (pid 100) makes no progress")
    assert told.seconds <= 45


def test_a_job_with_no_log_that_spins_is_held_against_its_own_power():
    story = trained(1, logs=False).rests(minutes=30, sparse=True, gpu=1.0, power=110, main_cores=1.0)
    assert story.alerts == once("TrainingStalled", "collective_hang")[:1]
    assert story.told[0].seconds <= 90


def test_a_job_with_no_log_crashes_only_if_it_had_got_to_work():
    assert trained(logs=False).exits(256).alerts == [("firing", "TrainingDied", "crashed")]
    assert trained(logs=False, gpu=0.0).exits(256).alerts == []


@pytest.mark.parametrize(
    "scene",
    [
        purpose(Purpose.SERVER),
        purpose(Purpose.OTHER),
        {"awaited": MainWait.NETWORK},
        {"job_fields": (("hidden", True),)},
    ],
)
def test_what_holds_a_gpu_and_is_not_known_to_train_may_rest(scene):
    assert trained(logs=False, **scene).rests(minutes=20, sparse=True).alerts == []


@pytest.mark.parametrize("rest", [{"background_cores": 0.03}, {"main_cores": 0.002, "main_wait": Wait.TIMER}])
def test_a_daemon_that_starts_during_a_hang_reports_it(rest):
    story = trained(flush_every=10**9, linked=False).rests(minutes=5, sparse=True, **rest)
    story.state, story.scene = engine.State(), Story().scene
    assert story.mark().rests(minutes=2, **rest).alerts == once("TrainingStalled", "deadlock")[:1]
    assert story.told[0].seconds <= 45


@pytest.mark.parametrize(
    ("scene", "waits_for"),
    [
        (purpose(Purpose.NOTEBOOK), "its next cell"),
        (purpose(Purpose.DEBUGGER), "its debugger"),
        ({"main_wait": Wait.TRACED}, "its debugger"),
        ({"awaited": MainWait.TERMINAL}, "input at a prompt"),
    ],
)
def test_rest_by_design_is_waiting_and_no_stall(scene, waits_for):
    story = trained(**scene, gpu=None).rests(minutes=90, sparse=True)
    assert (story.snapshot.runs[0].state, story.snapshot.jobs[0].waits_for) == (RunState.WAITING, waits_for)
    assert story.trains(minutes=2).alerts == []


TYPING = {"main_cores": 0.0001}
PERSONS = pytest.mark.parametrize("held", [{"awaited": MainWait.TERMINAL}, {"main_wait": Wait.TRACED}], ids=str)


@PERSONS
@pytest.mark.parametrize("gpu", [0.95, None])
@pytest.mark.parametrize(("minutes", "flush_every"), [(2, 1), (2, 100), (35, 100)])
def test_a_job_that_a_person_lets_go_has_time_to_log_again(held, gpu, minutes, flush_every):
    story = (
        trained(6, gpu=gpu, flush_every=flush_every)
        .rests(minutes, sparse=True, **held, **TYPING)
        .rests(seconds=3)
        .trains(minutes=5, sparse=True)
    )
    assert [each for each in story.alerts if each[1] != "GpuIdle"] == []


@PERSONS
@pytest.mark.parametrize("minutes_between", [0, 2])
def test_a_persons_pause_is_no_habit_that_would_hide_a_hang(held, minutes_between):
    story = trained().rests(minutes=10, sparse=True, **held, **TYPING).trains(minutes_between).mark().rests(minutes=1)
    assert story.alerts == once("TrainingStalled", "deadlock")[:1]
    assert 30 <= story.told[0].seconds <= 36


@pytest.mark.parametrize(
    ("scene", "waits"),
    [({"loss_tag": "eval/loss"}, {"main_wait": Wait.TIMER}), ({"logs": False}, {"awaited": MainWait.NETWORK})],
    ids=["an evaluator", "a server"],
)
def test_a_poller_that_is_caught_awake_is_still_waiting(scene, waits):
    story = trained(**scene).rests(minutes=8, sparse=True, **waits).rests(seconds=3, main_wait=Wait.RUNNING)
    assert story.rests(minutes=1, **waits).alerts == []


def test_short_cells_are_no_slowdown_and_a_restarted_kernel_no_death():
    story = trained(**purpose(Purpose.NOTEBOOK))
    for _ in range(10):
        story.rests(seconds=30).trains(seconds=3, rate=2)
    assert story.exits(signal.SIGKILL).alerts == []


def test_a_trainer_that_logs_only_its_evaluations_still_hangs():
    assert trained(loss_tag="val_loss").rests(minutes=1).alerts == once("TrainingStalled", "deadlock")[:1]


@pytest.mark.parametrize(
    ("scene", "warnings"),
    [
        ({"tags": (("rollout/ep_rew_mean", 1),), "job_fields": (("connected", True),)}, 1),
        ({**purpose(Purpose.LEARNER), "awaited": MainWait.NETWORK}, 1),
        ({"job_fields": (("peers", (Neighbour(7, "actor", 0.9),)),)}, 0),
    ],
)
def test_a_learner_may_wait_for_rollouts_but_not_for_ever(scene, warnings):
    """Unless its actor is seen to work, its first wait cannot be told from a hang."""
    story = trained(**scene)
    for _ in range(4):
        story.rests(minutes=7, sparse=True).trains(seconds=9)
    assert story.alerts == once("TrainingStalled", "deadlock") * warnings
    story.rests(minutes=12, sparse=True)
    assert story.alerts[2 * warnings :] == once("TrainingStalled", "deadlock")[:1]
    assert {told.severity for told in story.told} == {"warning"}


def test_preference_tuning_is_no_learner():
    assert trained(tags=(("train/rewards/chosen", 1),)).rests(minutes=1).alerts != []


def test_a_schedulers_kill_is_no_crash_unless_memory_ran_out():
    scheduled = {"job_fields": (("scheduled", True),)}
    assert trained(**scheduled).exits(signal.SIGKILL).alerts == []
    assert trained().exits(256, asked_to_stop=True).alerts == []
    assert trained(**scheduled).oom_kills().exits(signal.SIGKILL).alerts == [("firing", "TrainingDied", "oom_kill")]
    assert trained(**scheduled).exits(256).alerts == [("firing", "TrainingDied", "crashed")]


def test_restarts_that_get_further_each_time_are_no_death():
    story = trained(job_fields=LAUNCHED)
    for _ in range(6):
        story.exits(256, restarted=True).restarts(story.step - 100).trains(minutes=2)
    assert story.alerts == []


def test_restarts_that_never_pass_the_same_step_are_one_death_until_they_do():
    story = trained(1, job_fields=LAUNCHED)
    for _ in range(6):
        story.exits(256, restarted=True).restarts(0).trains(minutes=1)
    assert story.alerts == [("firing", "TrainingDied", "crashed")]
    assert story.told[0].summary == "/runs/resnet has failed 3 times without passing step 360."
    assert story.trains(minutes=1).alerts == once("TrainingDied", "crashed")


def test_a_crash_loop_with_no_launcher_does_not_flap():
    story = trained(1)
    for _ in range(8):
        story.exits(256).restarts(0).trains(minutes=1)
    assert [status for status, _, _ in story.alerts] == ["firing", "resolved", "firing"]


def shared(own, other):
    processes = (GpuProcess(PID, GIB, own), GpuProcess(555, GIB, other))
    return {"gpu": 1.0, "power": 390, "gpu_fields": (("processes", processes),)}


def test_a_second_job_on_the_gpu_is_named():
    story = trained().crawls(0.5, 3, sparse=True, **shared(0.48, 0.5)).trains(minutes=2)
    assert story.alerts == once("TrainingSlow", "gpu_contention")
    assert "shares GPU 0 with a process (pid 555, 50% busy)" in story.told[0].evidence


def test_it_is_named_where_the_driver_gives_no_shares():
    processes = (GpuProcess(PID), GpuProcess(555))
    story = trained().crawls(0.5, 3, sparse=True, gpu=1.0, gpu_fields=(("processes", processes),))
    assert story.alerts == once("TrainingSlow", "gpu_contention")[:1]


def test_a_neighbour_that_was_always_there_is_not_blamed_for_starvation():
    story = trained(**shared(0.5, 0.5)).crawls(0.2, 3, sparse=True, **shared(0.1, 0.85), loader_cores=2.0)
    assert story.alerts == once("InputStarved", "slow_preprocessing")[:1]


def test_a_job_that_fell_back_to_the_cpu_wastes_its_gpu():
    story = Story(gpu=0.0, job_fields=(ADA,)).trains(minutes=11).trains(minutes=9, sparse=True)
    assert story.alerts == once("GpuIdle")[:1]
    assert (story.told[0].summary, story.told[0].seconds) == (
        "/runs/resnet trains on the CPU, while its GPU is idle.",
        pytest.approx(606, abs=3),
    )
    assert story.snapshot.lost == (("GpuIdle", "unknown", "ada", pytest.approx(1200, abs=5)),)


def test_a_granted_gpu_that_is_never_opened_is_idle_too():
    unopened = {"gpu": 0.0, "gpu_fields": (("processes", ()),)}
    assert Story(**unopened).trains(minutes=11).alerts == []
    assert (
        Story(**unopened, job_fields=(("granted_gpus", ("0",)),)).trains(minutes=11, sparse=True).alerts
        == once("GpuIdle")[:1]
    )


def test_a_job_that_finishes_and_never_exits_is_a_warning_and_one_that_works_on_wastes_its_gpu():
    story = trained().rests(minutes=35, sparse=True, closed=True).exits(signal.SIGTERM)
    assert (story.alerts, story.told[0].severity) == (once("TrainingStalled", "deadlock"), "warning")
    story = trained().rests(minutes=35, sparse=True, closed=True, main_cores=1).exits(signal.SIGTERM)
    assert story.alerts == once("GpuIdle")
    assert "has closed its log" in story.told[0].summary


def test_a_long_compilation_and_a_stall_are_not_also_idle():
    assert (
        Story(gpu=0.0, rate=0).trains(minutes=25, sparse=True).trains(minutes=10, sparse=True, gpu=0.9, rate=6).alerts
        == []
    )
    assert trained().rests(minutes=60, sparse=True).alerts == once("TrainingStalled", "deadlock")[:1]


def test_an_idle_notebook_is_advice():
    story = trained(**purpose(Purpose.NOTEBOOK)).rests(minutes=35, sparse=True)
    assert (story.alerts, [each.name for each in story.snapshot.advice]) == ([], ["idle_gpu"])


def test_memory_on_every_gpu_and_work_on_one_is_advice():
    story = trained(spare_gpus=3).trains(37, sparse=True)
    (advice,) = story.snapshot.advice
    assert (story.alerts, advice.name) == ([], "unused_gpus")
    assert "holds GPU 1, 2, 3, but computes only on GPU 0" in advice.summary


def test_lost_time_is_counted_by_cause_and_user_from_the_start_of_each_trouble():
    story = trained(ranks=4, job_fields=(ADA,)).rests(minutes=10, sparse=True).trains(minutes=5)
    story.crawls(0.25, 10, sparse=True, faults=200, swap_in=GIB, swapped=GIB).trains(minutes=5, sparse=True)
    assert story.snapshot.lost == (
        ("TrainingStalled", "deadlock", "ada", pytest.approx(4 * 600, rel=0.03)),
        ("InputStarved", "swapping", "ada", pytest.approx(4 * 600 * 0.75, rel=0.05)),
    )
