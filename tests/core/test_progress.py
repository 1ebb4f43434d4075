import pytest

from tfwatchd.core.frame import Point, Series
from tfwatchd.core.history import progress
from tfwatchd.core.thresholds import Thresholds
from tfwatchd.formats.tags import meaning_of


def series(tag, every_seconds, steps_per_second, start=0, seconds=60, first_step=0, file="a"):
    times = range(0, seconds + 1, every_seconds)
    points = tuple(Point(start + each, first_step + round(each * steps_per_second), 1.0) for each in times)
    return Series(tag, file, meaning_of(tag), points, len(points) - 1 if steps_per_second else 0)


def after(*frames):
    state = progress.Progress()
    for gained in frames:
        state, _ = progress.extend(state, tuple(gained), ("a", "b"), Thresholds())
    return state


@pytest.mark.parametrize(
    "other",
    [
        series("train/epoch_loss", 20, 1 / 20),
        series("lm loss vs samples", 1, 5120),
        series("loss_per_token", 1, 5120),
        series("validation/evaluation_loss_vs_iterations", 1, 100),
        series("system/gpu_temperature", 1, 1),
        series("hp_metric", 60, 0),
    ],
    ids=lambda each: each.tag,
)
def test_the_step_is_trainings_most_frequent_axis(other):
    state = after([other, series("train/batch_loss", 1, 10)])
    assert (state.pace.last.step, state.steps_per_second) == (600, 10)


def test_a_restart_from_an_earlier_step_takes_no_rate_across_files():
    state = after([series("loss", 1, 10)], [series("loss", 1, 2, start=500, seconds=2, first_step=100, file="b")])
    assert (state.pace.last.step, state.steps_per_second) == (104, 2)


def test_a_restart_that_renames_its_tags_is_followed():
    state = after([series("loss", 1, 10)], [series("train/loss", 2, 2, start=70, seconds=10, file="b")])
    assert state.pace.last.step == 20


def test_a_step_that_starts_over_in_one_file_keeps_its_rate():
    assert after([series("loss", 1, 10)], [series("loss", 1, 10, start=61, seconds=3)]).steps_per_second == 10


def test_two_ranks_that_write_one_tag_into_one_run_give_one_rate():
    frames = [
        [series("loss", 1, 10, start, 2, 10 * start + lag, file) for file, lag in (("a", 0), ("b", 5))]
        for start in range(0, 60, 3)
    ]
    state = after(*frames)
    assert state.steps_per_second == 10
    assert len(state.pace.segments) == 11


@pytest.mark.parametrize("timer", [series("global_step/sec", 10, 0, 60, first_step=600), series("ram", 1, 1, 60)])
def test_what_a_timer_logs_during_a_hang_is_no_step(timer):
    assert after([series("loss", 1, 10)], [timer]).advanced_wall_time == 60


def test_the_logged_rate_serves_until_there_are_two_steps():
    logged = Series("global_step/sec", "a", meaning_of("global_step/sec"), (Point(0, 100, 152.0),), 0)
    assert after([logged]).steps_per_second == 152
