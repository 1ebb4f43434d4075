"""Recordings of real faults and look-alikes, replayed through today's rules."""

from dataclasses import replace

import pytest

from tests.lab import keep
from tests.lab.catalog import SCENARIOS
from tests.lab.score import Take, rate_bound

TRUTHS = keep.truths()
# With no GPU and no stacks, its tracker's threads make a slower step look like a wait for them.
MISSED_WITHOUT_STACKS = ("default_slows_wandb-2",)


def replay(name, with_stacks=True):
    frames = keep.load(name)
    if not with_stacks:
        frames = [replace(frame, dumps=(), profiles=()) for frame in frames]
    return Take(SCENARIOS[TRUTHS[name]["scenario"]], TRUTHS[name], frames)


def case(name, with_stacks, missed):
    marks = [pytest.mark.xfail(strict=True)] if name.startswith(missed) else []
    return pytest.param(name, with_stacks, marks=marks, id=name if with_stacks else f"{name} without stacks")


def cases():
    """A recording's two cases are neighbours, so that it is read once."""
    for name, truth in TRUTHS.items():
        yield case(name, True, ())
        if not truth.get("needs_stacks"):
            yield case(name, False, MISSED_WITHOUT_STACKS)


@pytest.mark.parametrize(("name", "with_stacks"), list(cases()))
def test_a_recorded_fault_gives_one_alert_in_time_with_its_cause_and_a_look_alike_none(name, with_stacks):
    assert list(replay(name, with_stacks).misses()) == []


def test_the_founding_case_is_one_alert_with_the_swap_the_queue_and_the_gpu():
    (alert,) = replay("swapping-1").transitions
    assert alert.finding.summary.endswith("is waiting for input because it is swapping.")
    for figure in (
        "down from 3.7 to 0.78 steps/s",
        "the queue batch/fraction_of_64_full",
        "GPU 0 fell from 74%",
        "634 KiB/s back",
    ):
        assert figure in alert.finding.evidence


def test_the_bound_on_false_alarms_is_that_of_the_poisson_tables():
    assert [rate_bound(count, 2) * 2 for count in (0, 1, 10)] == pytest.approx([2.996, 4.744, 16.962], abs=0.001)
