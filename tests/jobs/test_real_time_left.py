"""The time left of real Hugging Face, Lightning and Keras jobs with evaluations, by what they printed and when."""

import pytest

from tests.jobs import timed_consoles
from tests.support.printing import Printing
from tests.support.story import TICK_SECONDS


def views(name):
    """At each tick from a third of the way on: what was shown, and the seconds that were truly left."""
    writes = timed_consoles.load(name)
    for story in Printing(writes).ticks():
        run = story.snapshot.jobs[0].progress
        if run and (run.step or 0) >= timed_consoles.STEPS / 3:
            yield run, writes[-1][0] - story.now


@pytest.mark.parametrize("name", ["hugging_face", "keras", "lightning_on_a_terminal"])
def test_the_time_left_is_within_15_percent_or_a_tick(name):
    seen = [(run, seconds) for run, seconds in views(name) if seconds > 0]
    assert len(seen) > 30
    assert {run.total_steps for run, _ in seen} == {timed_consoles.STEPS}
    truth = [seconds for _, seconds in seen]
    assert [run.seconds_left for run, _ in seen] == pytest.approx(truth, rel=0.15, abs=TICK_SECONDS)


def test_lightnings_tqdm_bar_does_not_say_how_many_epochs_there_are():
    assert {(run.total_steps, run.seconds_left) for run, _ in views("lightning_with_tqdm")} == {(None, None)}
