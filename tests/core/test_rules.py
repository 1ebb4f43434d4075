"""No guess silences an alert: it only delays it, or makes it a warning."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.core.test_judge import explained
from tests.core.test_stacks import Sampled, profile
from tests.support.story import Story
from tfwatchd.core.frame import MainWait, Neighbour, Owner, Purpose, Wait
from tfwatchd.core.frame.missing import Missing

SPINS = {"gpu": 1.0, "power": 100, "main_cores": 1}
NOTEBOOK = ("purpose", Purpose.NOTEBOOK)
IN_A_CELL = {"job_fields": (NOTEBOOK, ("runs_a_cell", True))}


def only_alert(story):
    (told,) = story.told
    return told.alert, told.severity


def test_a_prompt_that_nobody_uses_beside_a_gpu_is_a_warning_that_names_it():
    story = Story().trains(2).mark().rests(5, awaited=MainWait.TERMINAL)
    assert only_alert(story) == ("TrainingStalled", "warning")
    assert 240 <= story.told[0].seconds <= 255
    assert story.told[0].summary.endswith("because it waits for input at a prompt.")


def test_a_learner_that_stepped_every_few_seconds_and_blocks_on_a_socket_is_reported_within_90_seconds():
    story = Story(gpu=None, rate=0.3, log_every=1, tags=(("rollout/ep_rew_mean", 1),)).trains(2).mark()
    assert only_alert(story.rests(2, awaited=MainWait.NETWORK))[0] == "TrainingStalled"
    assert story.told[0].seconds <= 90


def test_an_evaluator_with_no_trainer_in_sight_warns_once_of_a_wait_and_then_knows_it():
    story = Story(gpu=None, loss_tag="eval/loss", main_wait=Wait.TIMER).trains(1)
    for _ in range(3):
        story.rests(20, sparse=True).trains(seconds=30)
    assert [(told.incident.status, told.severity) for told in story.told] == [
        ("firing", "warning"),
        ("resolved", "warning"),
    ]


def test_a_cell_that_hangs_is_reported():
    story = Story(**IN_A_CELL).trains(2).mark().rests(1)
    assert (only_alert(story), story.told[0].seconds <= 45) == (("TrainingStalled", "warning"), True)


def test_a_kernel_whose_training_cell_has_ended_may_be_idle_in_another():
    story = Story(gpu=None, **IN_A_CELL).trains(2).rests(seconds=30, job_fields=(NOTEBOOK,))
    assert story.rests(12, sparse=True).alerts == []


def test_a_final_save_that_spins_pages_and_the_abort_that_follows_is_reported():
    story = Story().trains(2).mark().rests(10, sparse=True, closed=True, **SPINS)
    assert (only_alert(story), story.told[0].seconds <= 90) == (("TrainingStalled", "critical"), True)
    assert ("firing", "TrainingDied", "crashed") in story.exits(6).alerts


def test_a_job_that_slurm_has_suspended_gets_wait_seconds_and_a_warning():
    story = Story(job_fields=(("owner", Owner("ada", "77")),)).trains(2).mark()
    story.rests(11, sparse=True, frozen=True, background_cores=0)
    assert (only_alert(story), story.told[0].cause) == (("TrainingStalled", "warning"), "suspended")
    assert story.told[0].seconds >= 600


def test_a_job_with_no_gpu_that_sleeps_for_minutes_raises_nothing():
    story = Story(gpu=None)
    for _ in range(3):
        story.trains(1).rests(4, sparse=True, main_wait=Wait.TIMER)
    assert story.alerts == []


def test_a_wait_that_came_in_each_step_is_a_habit_from_the_second_step_on():
    story = Story(log_every=360, main_wait=Wait.TIMER)
    story.rests(seconds=45).trains(seconds=60)
    for _ in range(4):
        story.rests(seconds=45).trains(seconds=60)
    assert story.alerts == []
    assert only_alert(story.mark().rests(2)) == ("TrainingStalled", "critical")
    assert story.told[0].seconds <= 90


def test_a_wait_before_the_first_step_alone_is_no_habit():
    story = Story().rests(3, sparse=True, main_wait=Wait.TIMER).trains(1).mark().rests(1)
    assert (only_alert(story)[0], story.told[0].seconds <= 45) == ("TrainingStalled", True)


def test_a_job_that_is_slowed_by_a_server_outside_its_input_code_is_not_starved():
    story = Sampled().trains(2)
    story.profile = profile(Missing("they do not show it"), network=0.45, other=0.5)
    assert only_alert(story.crawls(0.2, 2, main_cores=0.45))[0] == "TrainingSlow"


def test_a_busy_job_that_never_logs_a_step_gets_advice():
    story = Story(gpu=None, rate=0).trains(29, sparse=True)
    assert story.snapshot.advice == ()
    assert [advice.name for advice in story.trains(2, sparse=True).snapshot.advice] == ["no_progress"]


guesses = st.fixed_dictionaries(
    {"gpu": st.sampled_from([0.95, None])},
    optional={
        "loss_tag": st.sampled_from(["eval/loss", "val_loss"]),
        "tags": st.just((("rollout/ep_rew_mean", 1),)),
        "job_fields": st.sampled_from(
            [
                (("purpose", Purpose.SERVER),),
                (("purpose", Purpose.EVALUATOR),),
                (("purpose", Purpose.LEARNER), ("connected", True)),
                (("peers", (Neighbour(7, "actor", 0.9),)),),
                (("owner", Owner("ada", "77", group="host:1")),),
                (("asked_to_stop", True),),
                IN_A_CELL["job_fields"],
            ]
        ),
    },
)
pauses = st.fixed_dictionaries(
    {},
    optional={
        "closed": st.booleans(),
        "main_wait": st.sampled_from([Wait.TIMER, Wait.STOPPED, Wait.STORAGE]),
        "awaited": st.just(MainWait.NETWORK),
        "background_cores": st.just(0.03),
    },
)


@settings(max_examples=20)
@given(guesses, pauses)
def test_an_idle_job_that_no_fact_excuses_alerts_by_the_time_that_explain_gave(job, pause):
    story = Story(**job).trains(1).rests(seconds=24, **pause)
    told = explained(story)
    left_seconds = told["alert_after_seconds"] - told["phase_seconds"]
    assert left_seconds <= 600
    story.rests(seconds=left_seconds + 3, **pause)
    assert [alert for _, alert, _ in story.alerts] == ["TrainingStalled"]


@pytest.mark.parametrize("purpose", [Purpose.EVALUATOR, Purpose.SERVER, Purpose.OTHER])
@pytest.mark.parametrize("folder", ["/runs/eval_every_500", "/runs/validation"])
def test_neither_the_name_of_its_script_nor_of_its_folder_excuses_a_job_that_logs_its_training(purpose, folder):
    story = Story(job_fields=(("purpose", purpose),))
    story.path = folder
    story.trains(1).mark().rests(1, main_wait=Wait.TIMER)
    assert (only_alert(story), story.told[0].seconds <= 45) == (("TrainingStalled", "critical"), True)
