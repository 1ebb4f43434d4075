"""Where a job's time went, on planted stories."""

import pytest

from tests.support.story import Story
from tfwatchd.core.accounts.ledger import Ledger
from tfwatchd.core.frame import Owner


class Accounted(Story):
    def __init__(self, **scene):
        super().__init__(**{"job_fields": (("name", "train.py in a"), ("owner", Owner("ada"))), **scene})
        self.ledger, self.ended = Ledger(), []
        self.started += 3

    def _step(self, frame):
        found = super()._step(frame)
        self.ended += self.ledger.add(found[1], 14)
        return found


def test_each_share_is_within_five_percent_of_what_was_planted_and_they_add_up():
    story = Accounted(loader_process=True).rests(minutes=4, main_cores=1).trains(minutes=20)
    story.rests(minutes=6, gpu=0.7, main_cores=0.3, compute_cores=0.3).trains(minutes=10)
    story.crawls(0.25, minutes=12, loader_cores=1).trains(minutes=10)
    story.rests(minutes=8).exits(9).restarts(story.step - 6 * 60 * 5).trains(minutes=15)
    story.rests(minutes=5, closed=True).exits(0)

    first, second = story.ended
    minutes = {
        name: (first.gpu_seconds_by_share.get(name, 0) + second.gpu_seconds_by_share.get(name, 0)) / 60
        for name in {*first.gpu_seconds_by_share, *second.gpu_seconds_by_share}
    }
    planted = {"startup": 4, "training": 53, "other_work": 6, "input_wait": 9, "stalled": 8, "repeated": 5, "idle": 5}
    assert minutes == pytest.approx(planted, rel=0.05)
    for each in story.ended:
        assert sum(each.seconds_by_share.values()) == pytest.approx(each.ended - each.started, abs=0.5)
    assert (first.outcome, second.outcome) == ("stalled", "finished")
    assert (set(first.lost_gpu_seconds), set(second.lost_gpu_seconds)) == (
        {"slow_preprocessing", "deadlock"},
        {"repeated", "idle"},
    )


def test_the_time_before_we_looked_is_unknown_and_each_rank_has_a_gpu():
    story = Accounted(ranks=2)
    story.started -= 3600
    (account,) = story.trains(minutes=10).ledger.running
    assert account.gpu_seconds_by_share == pytest.approx({"unknown": 7200, "training": 1200}, rel=0.02)
    assert (account.outcome, account.lost_gpu_seconds) == ("running", {})


def test_a_new_experiment_after_a_finish_repeats_nothing():
    story = Accounted().trains(minutes=5).exits(0).restarts(0).trains(minutes=5).exits(1 << 8)
    assert [(each.outcome, each.lost_gpu_seconds) for each in story.ended] == [("finished", {}), ("died", {})]


def test_a_job_that_ends_unseen_is_closed_with_no_outcome():
    (account,) = Accounted().trains(minutes=5).rests(minutes=3, linked=False).ended
    assert (account.outcome, round(account.gpu_seconds / 60)) == ("unknown", 5)
