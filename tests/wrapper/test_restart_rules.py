"""When exec ends a job or runs it again, on the default settings."""

import signal

import pytest

from tests.support.story import Story
from tfwatchd.core.frame import Traffic, Wait
from tfwatchd.wrapper.restarts import Restarts
from tfwatchd.wrapper.stops import Stop

GRACE_SECONDS = 60
BUSY = {"rate": 0, "main_cores": 1}


class Wrapped:
    def __init__(self, **scene):
        self.story = Story(**scene).trains(minutes=2)
        self.restarts = Restarts(allowed=1)
        self.restarts.observe(self.story.snapshot)

    def ends_it_after(self, limit_seconds, changes=lambda seconds: {}):
        """The seconds of idleness until it is ended, or None."""
        for seconds in range(3, limit_seconds + 1, 3):
            snapshot = self.story.rests(seconds=3, **changes(seconds)).snapshot
            self.restarts.observe(snapshot)
            if self.restarts.overdue_stall(snapshot, GRACE_SECONDS):
                return seconds
        return None


def test_a_hung_job_is_ended_a_minute_after_its_alert():
    assert 90 <= Wrapped().ends_it_after(120) <= 105


@pytest.mark.parametrize(
    "changes",
    [
        pytest.param(lambda _: BUSY, id="it evaluates"),
        pytest.param(lambda _: {"written": 50_000}, id="it writes to a slow disk"),
        pytest.param(lambda seconds: {"job_fields": (("traffic", Traffic(0, 0, seconds)),)}, id="it uploads"),
    ],
)
def test_a_job_that_goes_back_to_work_is_not_ended_though_its_alert_fires_on(changes):
    job = Wrapped()
    assert job.ends_it_after(60) is None
    assert job.ends_it_after(120, changes) is None
    assert [status for status, *_ in job.story.alerts] == ["firing"]


def test_a_job_that_was_suspended_gets_its_whole_grace_afterwards():
    job = Wrapped()
    assert job.ends_it_after(150, lambda _: {"main_wait": Wait.STOPPED, "background_cores": 0}) is None
    assert job.ends_it_after(120) >= GRACE_SECONDS


def steps(last, total="/400", loss=" loss 0.5"):
    return [f"step {step}{total}{loss}" for step in range(1, last + 1)]


def bar(label, last, total, suffix=""):
    return [f"{label} {number}/{total} [00:01<00:00, 9.00it/s{suffix}]" for number in range(1, last + 1)]


@pytest.mark.parametrize(
    ("lines", "has_finished"),
    [
        pytest.param([*steps(400), "Traceback (most recent call last):"], True, id="the last of its total"),
        pytest.param([*steps(400, total=""), "Training complete"], True, id="it says so"),
        pytest.param(bar("100%|##|", 50, 50, ", loss=0.1"), True, id="a full bar with a loss"),
        pytest.param(steps(390), False, id="short of its total"),
        pytest.param(steps(400, total=""), False, id="no total"),
        pytest.param(bar("100%|##|", 50, 50), False, id="a bare bar, while the steps are in an event file"),
        pytest.param(bar("Epoch 1/3: 100%|##|", 50, 50, ", loss=0.1"), False, id="the first epoch of three"),
        pytest.param([*bar("100%|##|", 50, 50), *steps(20)], False, id="steps after a preparation"),
        pytest.param(
            [*steps(5, total=""), *bar("100%|##|", 50, 50, ", loss=0.1")], False, id="a full bar beside steps"
        ),
    ],
)
def test_a_job_that_has_printed_its_last_step_is_not_run_again(lines, has_finished):
    restarts = Wrapped().restarts
    restarts.read_output(lines)
    assert restarts.objection(wall_time=1e9) == ("it has made its last step" if has_finished else "")


@pytest.mark.parametrize(
    ("number", "trained_seconds", "lived_seconds", "was_ignored"),
    [
        (signal.SIGHUP, 1, 30, False),
        (signal.SIGHUP, 5, 5, True),
        (signal.SIGHUP, 0, 65, True),
        (signal.SIGTERM, 40, 500, False),
        (signal.SIGINT, 65, 65, True),
        (signal.SIGTERM, 0, 700, True),
    ],
)
def test_a_signal_explains_an_end_only_until_the_job_has_gone_on(number, trained_seconds, lived_seconds, was_ignored):
    assert Stop(number, 1000).was_ignored(1000 + lived_seconds, 1000 + trained_seconds) is was_ignored
