import math
from dataclasses import replace

from tests.support.story import RUN, Story
from tfwatchd.core.frame import Checkpoint
from tfwatchd.core.history import saves
from tfwatchd.store import codec


class Deleting(Story):
    """Every checkpoint is listed, but those of the steps in `gone`."""

    gone = ()

    def _run(self, scene):
        deleted = {f"{RUN}/model-{step}.pt" for step in self.gone}
        listed = tuple(sorted(each for each in self._saves.values() if each.path not in deleted))
        return replace(super()._run(scene), checkpoints=listed)

    def deletes(self, *steps):
        self.gone = steps
        return self


def diverges(*deleted):
    story = Deleting(save_every=240).trains(seconds=123).trains(seconds=3, loss=math.nan)
    return story.deletes(*deleted).trains(minutes=1, loss=math.nan).told[0].remedy


def test_a_divergence_names_the_last_good_checkpoint_that_is_left():
    assert f"Resume from {RUN}/model-720.pt" in diverges(240)
    assert f"Resume from {RUN}/model-480.pt" in diverges(720)


def test_a_stall_counts_unsaved_work_from_the_checkpoint_that_is_left():
    story = Deleting(save_every=600).trains(minutes=5, seconds=30).deletes(1800).rests(minutes=2)
    assert f"2 min of work is unsaved since {RUN}/model-1200.pt" in story.told[0].evidence


def test_a_run_that_stops_saving_keeps_its_rhythm_and_names_what_is_left():
    story = Deleting(save_every=600).trains(minutes=10).deletes(600, 1200, 1800, 2400, 3600)
    (told,) = story.trains(minutes=6, sparse=True, save_every=0).told
    assert told.alert == "CheckpointOverdue"
    assert f"the last checkpoint that is left, {RUN}/model-3000.pt, is 7 min old" in told.evidence


def test_an_empty_listing_counts_only_if_it_was_looked_for_and_a_later_one_can_undo_it():
    files = (Checkpoint(10, "/a.pt", 5), Checkpoint(20, "/b.pt", 5))
    made = saves.merge((), files)
    assert saves.merge(made, ()) is made
    assert saves.merge(made, files) is made
    gone = saves.merge(made, (), looked=True)
    assert (len(gone), saves.newest(gone)) == (2, None)
    assert saves.merge(gone, files) == made


def test_a_checkpoint_stored_by_the_last_release_decodes():
    assert codec.decode(Checkpoint, '[10, "/a.pt", 5]') == Checkpoint(10, "/a.pt", 5)
