"""Recordings of real faults and look-alikes, replayed through today's rules."""

from dataclasses import replace

import pytest

from tests.lab import keep
from tests.lab.catalog import SCENARIOS
from tests.lab.score import Take, rate_bound

TRUTHS = keep.truths()


def replay(name, frames=None):
    return Take(SCENARIOS[TRUTHS[name]["scenario"]], TRUTHS[name], frames or keep.load(name))


def cases(names, *missed):
    # On a plain terminal nothing tells Lightning's answer to Ctrl-C from a crash.
    missed = ("lightning_is_interrupted_with_output_to_a_terminal", *missed)
    return [
        pytest.param(each, marks=[pytest.mark.xfail(strict=True)] if each.startswith(missed) else []) for each in names
    ]


@pytest.mark.parametrize("name", cases(TRUTHS))
def test_a_recorded_fault_gives_one_alert_in_time_with_its_cause_and_a_look_alike_none(name):
    assert list(replay(name).misses()) == []


# With no GPU and no stacks, its tracker's threads make a slower step look like a wait for them.
@pytest.mark.parametrize(
    "name", cases([each for each in TRUTHS if not TRUTHS[each].get("needs_stacks")], "default_slows_wandb-2")
)
def test_so_it_does_where_no_stack_can_be_read(name):
    assert list(replay(name, [replace(each, dumps=(), profiles=()) for each in keep.load(name)]).misses()) == []


def test_the_founding_case_is_one_alert_with_the_swap_the_queue_and_the_gpu():
    (alert,) = replay("swapping-1").transitions
    assert alert.finding.summary.endswith("is waiting for input because it is swapping.")
    for figure in (
        "3.7 -> 0.78 steps/s",
        "the queue batch/fraction_of_64_full",
        "GPU 0 fell from 74%",
        "634 KiB/s back",
    ):
        assert figure in alert.finding.evidence


def test_the_bound_on_false_alarms_is_that_of_the_poisson_tables():
    assert [rate_bound(count, 2) * 2 for count in (0, 1, 10)] == pytest.approx([2.996, 4.744, 16.962], abs=0.001)
