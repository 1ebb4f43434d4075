"""The shortcuts that make stories quick change no result."""

import pytest

from tests.support.story import Story


def test_a_shared_opening_is_the_one_that_the_story_would_have_told_alone(monkeypatch):
    monkeypatch.setattr(Story, "shares_openings", True)
    Story(flush_every=7, save_every=90).trains(minutes=2).rests(minutes=1).exits(256)
    shared = Story(flush_every=7, save_every=90).trains(seconds=75).rests(minutes=1)

    monkeypatch.setattr(Story, "shares_openings", False)
    alone = Story(flush_every=7, save_every=90).trains(seconds=75).rests(minutes=1)

    assert vars(shared) == vars(alone)


@pytest.mark.parametrize("share", [0, 0.2])
def test_a_sparse_stretch_lasts_as_long_and_raises_the_same_alerts(share):
    def told(sparse):
        story = Story().trains(minutes=2).crawls(share, minutes=4, sparse=sparse).trains(minutes=2, sparse=sparse)
        return story.now, round(story.step), [(told.seconds, told.alert, told.cause) for told in story.told]

    assert told(sparse=True) == told(sparse=False)
