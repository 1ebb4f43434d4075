"""A job that works as usual is read less often. Every story does that, so these show only when, and at what cost."""

import pytest

from tests.support.story import Story


def readings(story, ticks, **scene):
    return len({story.trains(seconds=3, **scene).snapshot.jobs[0].reading.monotonic_seconds for _ in range(ticks)})


def test_only_a_job_that_is_known_to_be_well_is_read_less_often():
    story = Story()
    assert readings(story, 10) == 10
    assert readings(story.trains(minutes=2), 30) <= 7
    assert readings(story.trains(seconds=6, rate=1, gpu=0.1), 12, rate=1, gpu=0.1) == 12


@pytest.mark.parametrize("offset_seconds", [0, 3, 6, 9, 12])
@pytest.mark.parametrize("gpu", [0.95, None])
def test_a_hang_is_reported_at_most_one_tick_later(offset_seconds, gpu):
    story = Story(gpu=gpu).trains(minutes=2, seconds=offset_seconds).mark().rests(minutes=1)

    assert story.told[0].seconds in (30, 33)


@pytest.mark.parametrize("offset_seconds", [0, 3, 6])
def test_a_pause_of_the_whole_host_is_still_no_hang(offset_seconds):
    story = Story(flush_every=100).trains(minutes=10, seconds=offset_seconds)
    story.now += 33

    assert story.rests(seconds=3).trains(minutes=1).alerts == []


def test_the_gpus_of_a_job_at_ease_count_at_every_tick():
    story = Story(gpu=0.9).trains(minutes=5)
    while story.state.jobs["100-0"].gpu_looks:
        story.trains(seconds=3)
    story.trains(seconds=12).trains(seconds=3, gpu=0.0)

    assert story.snapshot.jobs[0].activity.gpu_utilization_ratio == {0: pytest.approx(0.72)}
