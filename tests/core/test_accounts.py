"""Where a job's time went, on planted stories."""

from dataclasses import replace

import pytest

from tests.lab import keep
from tests.support.story import RUN, Story
from tfwatchd.core import engine
from tfwatchd.core.accounts.ledger import Ledger
from tfwatchd.core.frame import Owner
from tfwatchd.core.state import State
from tfwatchd.core.thresholds import Thresholds


class Accounted(Story):
    def __init__(self, **scene):
        super().__init__(**{"job_fields": (("name", "train.py in a"), ("owner", Owner("ada"))), **scene})
        self.ledger, self.ended = Ledger(), []
        self.started += 3

    def runs(self, **fields):
        self.scene = replace(self.scene, job_fields=(*self.scene.job_fields, *fields.items()))
        return self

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


@pytest.mark.parametrize(
    ("step", "path", "fields", "minutes"),
    [
        pytest.param(0, "/runs/other", {"command_digest": "lr2"}, 0, id="another trial"),
        pytest.param(0, RUN, {"command_digest": "lr2"}, 0, id="another trial in the same folder"),
        pytest.param(0, RUN, {"command_digest": "lr2", "wrapper_key": "7"}, 0, id="another trial under one exec"),
        pytest.param(720, "/runs/other", {"command_digest": "lr2"}, 0, id="another trial from a checkpoint"),
        pytest.param(0, RUN, {"wrapper_key": "8"}, 0, id="a script that may have been edited"),
        pytest.param(0, "/runs/other", {"wrapper_key": "7"}, 3, id="a restart by exec with no checkpoint"),
        pytest.param(720, RUN, {"command_digest": "resume"}, 1, id="resumed with a flag"),
        pytest.param(720, "/runs/version_1", {"wrapper_key": "8"}, 1, id="resumed into a new folder"),
    ],
)
def test_steps_are_repeated_only_if_the_same_run_goes_on(step, path, fields, minutes):
    story = Accounted().runs(command_digest="lr1", wrapper_key="7").trains(minutes=3).exits(1 << 8)
    story.restarts(step, path).runs(**fields).trains(minutes=4).exits(0)
    assert sum(story.ended[1].lost_seconds.values()) == pytest.approx(60 * minutes, rel=0.2)


@pytest.mark.parametrize("gpu", [None, 0.1])
def test_the_time_of_a_job_with_no_readable_log_is_not_known(gpu):
    (account,) = Accounted(logs=False, gpu=gpu).trains(minutes=4).exits(0).ended
    assert account.seconds_by_share.keys() == {"unknown"}


def test_a_job_whose_log_can_no_longer_be_read_is_not_said_to_evaluate():
    (account,) = Accounted().trains(minutes=2).rests(minutes=2, main_cores=1, down=("logs",)).ledger.running
    assert account.seconds_by_share.keys() == {"training", "unknown"}


def test_a_job_with_no_gpu_loses_a_hang_from_its_start():
    (account,) = Accounted(gpu=None).trains(minutes=3).rests(minutes=3).exits(9).ended
    assert (account.lost_seconds, account.lost_gpu_seconds) == (pytest.approx({"deadlock": 180}, rel=0.05), {})


@pytest.mark.parametrize(("gpu", "share"), [(None, "unknown"), (0.95, "idle")])
def test_a_wait_for_other_hosts_is_lost_only_if_a_gpu_is_idle(gpu, share):
    story = Accounted(gpu=gpu).runs(owner=Owner("ada", group="10.0.0.1:29500")).trains(minutes=3).rests(minutes=3)
    (account,) = story.ledger.running
    assert account.seconds_by_share[share] == pytest.approx(180, rel=0.05)
    assert account.lost_seconds.keys() == {share} - {"unknown"}


@pytest.mark.parametrize("gpu", [None, 0.95])
@pytest.mark.parametrize("before_seconds", [120, 123, 126])
def test_a_hang_that_gives_way_stays_a_stall(gpu, before_seconds):
    story = Accounted(gpu=gpu).trains(seconds=before_seconds).rests(seconds=90).trains(minutes=1)
    (account,) = story.ledger.running
    assert account.lost_seconds == pytest.approx({"deadlock": 90}, abs=3)


def test_a_slowdown_after_a_hang_does_not_take_the_hangs_time():
    story = Accounted(loader_process=True).trains(minutes=2).rests(minutes=4).crawls(0.25, minutes=4, loader_cores=1)
    (account,) = story.ledger.running
    lost = dict(account.lost_seconds)
    assert (lost.pop("deadlock"), sum(lost.values())) == pytest.approx((240, 180), rel=0.1)


@pytest.mark.parametrize(
    ("gpu", "pause", "lost"),
    [
        (None, {"seconds": 24}, {}),
        (0.95, {"seconds": 24}, {"idle": 21}),
        (0.95, {"minutes": 2, "loader_process": True, "loader_cores": 1}, {}),
    ],
)
def test_a_pause_that_raises_no_alert_is_not_lost_as_a_slowdown_when_it_ends(gpu, pause, lost):
    story = Accounted(gpu=gpu).trains(minutes=2).rests(**pause).trains(minutes=1)
    (account,) = story.ledger.running
    assert (story.alerts, account.lost_seconds) == ([], lost)


def test_a_recorded_wait_for_input_is_lost_from_its_start_though_its_cause_is_not_known():
    name = "slow_data_service_keras_fit-9"
    state = State()
    ledger = Ledger()
    for frame in keep.load(name):
        state, snapshot, *_ = engine.step(state, frame, Thresholds())
        ledger.add(snapshot, 14)
    (account,) = ledger.running
    truth = keep.truths()[name]
    assert account.lost_seconds == pytest.approx({"input_wait": truth["mended"] - truth["onset"]}, rel=0.1)
