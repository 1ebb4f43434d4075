"""A job's total and its time left, from what it prints or logs."""

import json

import pytest

from tests.jobs.replay import Moment
from tests.support.messages import Event
from tests.support.printing import Printing
from tests.support.readers import read
from tests.support.records import record, scalars
from tests.support.story import Story
from tfwatchd.formats import tables, trainer_state
from tfwatchd.formats.tfevents import log as events


def printed(total=1000, line="step {step}/{total} loss 0.5", pauses=lambda step: 0, steps=None):
    """Five steps a second. `pauses` gives the seconds that follow a step."""
    seconds = 0
    for step in steps or range(1, total + 1):
        seconds += 0.2
        yield seconds, f"{line.format(step=step, total=total)}\n".encode()
        seconds += pauses(step)
    yield seconds, b"\n"


def shown(story):
    return Moment(story.snapshot, []).status()["jobs"][0]


def errors(writes, from_step, to_step):
    writes = list(writes)
    for story in Printing(writes).ticks():
        run = story.snapshot.jobs[0].progress
        if from_step <= (run.step or 0) <= to_step:
            yield abs(run.seconds_left / (writes[-1][0] - story.now) - 1)


def test_the_step_of_the_total_and_the_time_left_are_in_the_status_and_the_metrics():
    story = Printing(printed()).trains(1)
    job = shown(story)
    assert (job["step"], job["total_steps"], job["loss"]) == (pytest.approx(300, abs=1), 1000, 0.5)
    assert job["seconds_left"] == pytest.approx(140, abs=1)
    scrape = Moment(story.snapshot, [])
    assert scrape.metric("tfwatchd_run_total_steps") == 1000
    assert scrape.metric("tfwatchd_run_expected_end_timestamp_seconds") == scrape.time + job["seconds_left"]


@pytest.mark.parametrize("line", ["step {step} loss 0.5", "Epoch 0: 5%|#| {step}/{total} [00:01<00:20, loss=0.5]"])
def test_with_no_total_over_all_epochs_nothing_is_made_up(line):
    story = Printing(printed(line=line)).trains(1)
    assert shown(story)["step"]
    assert (shown(story)["total_steps"], shown(story)["seconds_left"]) == (None, None)
    assert Moment(story.snapshot, []).metric("tfwatchd_run_expected_end_timestamp_seconds") is None


@pytest.mark.parametrize(("epochs", "total_steps"), [("0/0", 1000), ("0/5", 6000), ("2/9", 10000), ("0/-2", None)])
def test_lightnings_rich_bar_names_its_last_epoch(epochs, total_steps):
    line = f"Epoch {epochs} ━━━╸━━━━━━ {{step}}/{{total}} 0:00:10 • 0:03:10 5.00it/s v_num: 0.000"
    assert shown(Printing(printed(line=line)).trains(seconds=15))["total_steps"] == total_steps


def test_the_evaluations_that_are_still_to_come_are_counted():
    assert max(errors(printed(pauses=lambda step: 20 * (step % 200 == 0)), 250, 990)) < 0.08


def test_a_first_evaluation_that_compiles_counts_only_until_the_second():
    writes = printed(pauses=lambda step: 10 * (step % 150 == 100) + 50 * (step == 100))
    assert max(errors(writes, 300, 990)) < 0.08


def test_a_job_that_has_become_slower_for_good_is_given_more_time():
    assert max(errors(printed(pauses=lambda step: 0.4 * (step > 200)), 550, 900)) < 0.15


def test_a_slow_start_is_left_out():
    assert max(errors(printed(pauses=lambda step: 90 * (step == 1)), 100, 950)) < 0.05


def test_a_pause_that_came_once_is_not_expected_for_ever():
    assert max(errors(printed(pauses=lambda step: 10 * (step == 100)), 400, 950)) < 0.05


def test_a_stalled_job_has_no_time_left_and_its_stall_does_not_count_afterwards():
    story = Printing(printed(pauses=lambda step: 300 * (step == 300))).trains(1).rests(5)
    assert (shown(story)["state"], shown(story)["total_steps"], shown(story)["seconds_left"]) == ("stalled", 1000, None)
    assert shown(story.trains(1))["seconds_left"] == pytest.approx(80, abs=2)


def test_a_count_that_goes_back_is_measured_anew():
    writes = printed(steps=[*range(1, 301), *range(1, 1001)])
    assert shown(Printing(writes).trains(2))["seconds_left"] == pytest.approx(140, abs=2)


@pytest.mark.parametrize(("rate", "total_steps"), [(5, 1000), (1, None)])
def test_a_consoles_total_serves_an_event_file_only_if_both_count_the_same_steps(rate, total_steps):
    writes = [write for step, write in enumerate(printed(), 1) if step % 40 == 0]
    story = Printing(writes, logs=True, rate=rate, log_every=1).trains(2)
    assert (shown(story)["step"], shown(story)["total_steps"]) == (120 * rate, total_steps)
    assert shown(story)["seconds_left"] == (total_steps and pytest.approx(80, abs=2))


def test_a_job_with_only_an_event_file_has_a_loss_and_no_total():
    job = shown(Story().trains(1))
    assert (job["loss"], job["total_steps"], job["seconds_left"]) == (0.5, None, None)


@pytest.mark.parametrize(("step", "total_steps"), [("current_steps", 1000), ("step", None)])
def test_a_table_tells_its_total_as_llama_factory_does(step, total_steps):
    rows = [
        (at / 5, f"{json.dumps({step: at, 'total_steps': 1000, 'loss': 0.5})}\n".encode()) for at in range(0, 999, 10)
    ]
    job = shown(Printing(rows, tables).trains(1))
    assert (job["step"], job["total_steps"]) == (300, total_steps)
    assert job["seconds_left"] == (total_steps and pytest.approx(140, abs=2))


def test_a_trainers_state_tells_its_total():
    state = {"epoch": 1.0, "log_history": [{"loss": 0.5, "step": 500}], "max_steps": 1100, "save_steps": 500}
    assert [batch.total_steps for batch in read(trainer_state, json.dumps(state, indent=2)).batches] == [1100]


@pytest.mark.parametrize(("max_steps", "total_steps"), [(1100, 1100), (-1, None)])
def test_a_trainers_event_file_tells_its_total_unless_it_was_given_epochs(max_steps, total_steps):
    text = json.dumps({"output_dir": "x" * 300, "max_steps": max_steps, "seed": 42}, indent=2).encode()
    tensor = {"dtype": 7, "tensor_shape": {"dim": [{"size": 1}]}, "string_val": [text]}
    arguments = Event(wall_time=1.8e9, summary={"value": [{"tag": "args/text_summary", "tensor": tensor}]})
    found = read(events, record(arguments.SerializeToString()) + scalars(500, loss=0.5))
    assert found.batches[0].total_steps == total_steps
