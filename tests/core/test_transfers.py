"""A job that moves bytes on its sockets is not stalled, and a tracker's heartbeat hides no hang."""

import pytest

from tests.support.story import Story
from tfwatchd.core.frame import Traffic

ONLY_MAIN_RUNS = {"main_cores": 0.0005, "background_cores": 0}


def carries(burst, every_seconds, **changes):
    """A job trains, and then is idle for three minutes but for that traffic."""
    story = Story(gpu=None).trains(minutes=2).mark()
    for seconds in range(0, 180, 3):
        traffic = Traffic(*(count * (seconds // every_seconds) for count in burst))
        story.rests(seconds=3, job_fields=(("traffic", traffic),), **changes)
    return story


@pytest.mark.parametrize(
    ("burst", "every_seconds", "changes"),
    [
        pytest.param((30_000, 0, 0), 3, {}, id="requests and answers, in other threads"),
        pytest.param((0, 0, 1500), 9, {}, id="a peer that takes a packet now and then"),
        pytest.param((100, 100, 0), 9, ONLY_MAIN_RUNS, id="a trickle in the main thread"),
    ],
)
def test_a_transfer_is_no_stall(burst, every_seconds, changes):
    assert carries(burst, every_seconds, **changes).alerts == []


@pytest.mark.parametrize(
    ("burst", "every_seconds", "changes"),
    [
        pytest.param((3000, 3000, 0), 3, {}, id="a steady heartbeat"),
        pytest.param((40_000, 0, 0), 15, {}, id="a large report now and then"),
        pytest.param((600, 0, 0), 3, ONLY_MAIN_RUNS, id="a main thread that polls a server"),
    ],
)
def test_a_heartbeat_hides_no_hang(burst, every_seconds, changes):
    (told,) = carries(burst, every_seconds, **changes).told
    assert (told.alert, told.seconds <= 45) == ("TrainingStalled", True)
