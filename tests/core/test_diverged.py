"""LossDiverged: the rule on curves, and the alert in stories. A story logs one point a second."""

import math
import random

import pytest

from tests.support.story import Story, once
from tfwatchd.core.frame import Point
from tfwatchd.core.history import curves
from tfwatchd.formats.console import log as console
from tfwatchd.formats.format import Options
from tfwatchd.formats.tags import meaning_of
from tfwatchd.formats.tail import Tail
from tfwatchd.views import explanations


def falling(count, start=2.3, end=0.3):
    return [end + (start - end) * math.exp(-5 * at / count) for at in range(count)]


def diverges_at(*runs, noise=0.1, steps_per_point=1):
    """How many points of its run had come by then, or None."""
    scatter, curve = random.Random(1), None
    for values in runs:
        for at, value in enumerate(values, 1):
            curve = curves.extend(curve, [Point(0, at * steps_per_point, value * scatter.lognormvariate(0, noise))])
            if curve.has_diverged:
                return at
    return None


LEARNS = falling(400)
COLLAPSES = LEARNS + [2.3] * 300
DIVERGING = {
    "to chance": COLLAPSES,
    "explodes": [0.6] * 400 + [2.4e7] * 300,
    "explodes and settles at chance": LEARNS + falling(40, 1e6, 1e3) + [2.3] * 300,
    "explodes and drifts down": LEARNS + falling(2000, 1000, 300),
    "a language model": falling(400, 11, 2.5) + [7] * 300,
    "after a spike that healed": falling(200) + [500] * 10 + [0.3] * 190 + [2.3] * 300,
    "with overflows between": LEARNS + [1e30, math.inf] * 150,
}
HEALTHY = {
    "a spike": LEARNS + [1e4] * 40 + [0.3] * 300,
    "a spike that heals slowly": LEARNS + falling(1000, 9),
    "a far spike that heals": LEARNS + falling(150, 1000, 0) + falling(100, 7),
    "a long spike in a long run": falling(5000) + [2.3] * 300 + [0.3] * 100,
    "a warm-up": [0.5 + at / 200 for at in range(400)] + [2.5] * 200 + LEARNS,
    "restarts of the schedule": LEARNS + falling(3000, 0.9) * 2,
    "a new stage that learns": LEARNS + falling(1500, 5),
    "near zero": falling(400, 0.1, 1e-5) + [0.03] * 300,
    "negative": falling(400, 1, -3) + [2] * 300,
    "sorted data": LEARNS + [2, 3, 0.01, 2, 4] * 60,
}


@pytest.mark.parametrize("name", DIVERGING)
def test_a_loss_that_stays_away_is_found(name):
    assert 460 < diverges_at(DIVERGING[name]) < 650


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_curve_raises_nothing(name):
    assert diverges_at(HEALTHY[name]) is None


def test_nor_does_noise_a_second_run_or_the_sum_of_an_epoch():
    assert diverges_at(falling(5000), noise=1.5) is None
    assert diverges_at(LEARNS, [2.3] * 300) is None
    sums = [loss * batch for loss in (2, 0.5, 0.3) for batch in range(1, 1500)]
    assert diverges_at(sums, noise=0) is None


def test_a_sparse_log_needs_few_points_if_they_are_far():
    assert diverges_at([0.6] * 10 + [2.4e7] * 30, noise=0, steps_per_point=500) == 25


@pytest.mark.parametrize(
    ("tags", "judged"),
    [
        (["train/loss", "train/kl_loss", "eval/loss"], ["train/loss"]),
        (["cross_entropy", "accuracy"], ["cross_entropy"]),
        (["loss", "rewards/chosen", "rewards/margins"], ["loss"]),
        (["box_loss", "cls_loss"], []),
        (["loss", "Loss/D"], []),
        (["train/loss", "rollout/ep_rew_mean"], []),
    ],
)
def test_only_the_main_loss_of_supervised_training_is_judged(tags, judged):
    assert curves.judged({tag: meaning_of(tag) for tag in tags}) == judged


@pytest.mark.parametrize(
    ("line", "judged"),
    [
        ("step {} loss 0.5", ["loss"]),
        ("[1/5][{}/1583] Loss_D: 0.5 Loss_G: 4.1", []),
        ("step {} [D loss: 0.5] [G loss: 4.1]", []),
        ("Episode {} reward 12.0 loss 0.5", []),
    ],
)
def test_a_console_shows_a_gan_or_rl_by_its_progress_lines(tmp_path, line, judged):
    (tmp_path / "out").write_text("policy: cosine\n" + "".join(f"{line.format(step)}\n" for step in range(30)))
    meanings = {series.tag: series.meaning for series in Tail(str(tmp_path / "out"), "", Options(), console).poll()}
    assert "loss" in meanings
    assert curves.judged(meanings) == judged


def test_it_warns_once_names_the_checkpoint_and_resolves_when_the_loss_is_back():
    story = Story(save_every=300).trains(minutes=1).mark().trains(minutes=1, loss=2.4e7)
    (told,) = story.told
    assert (told.severity, told.seconds < 45) == ("warning", True)
    assert told.summary == "/runs/resnet seems to have diverged: loss has risen from 0.5 to 2.4e+07."
    assert "Resume from /runs/resnet/model-300.pt" in told.remedy
    (job,) = explanations.document(story.snapshot)["jobs"]
    assert job["sentence"].startswith("LossDiverged is firing: loss has stayed above 5.5 since about step 366.")
    assert story.trains(seconds=30).alerts == once("LossDiverged")


def test_a_nan_afterwards_is_no_recovery():
    story = Story().trains(minutes=1).trains(minutes=1, loss=2.4e7).trains(minutes=1, loss=math.nan)
    assert story.alerts == [("firing", "LossDiverged", "unknown"), ("firing", "LossNotFinite", "unknown")]


def test_a_job_that_resumes_is_not_blamed_for_its_runs_past():
    story = Story().trains(minutes=1).trains(minutes=1, loss=2.4e7).exits(0).restarts(300).trains(minutes=1)
    assert story.alerts == once("LossDiverged")
