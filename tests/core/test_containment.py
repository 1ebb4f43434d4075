"""An exception in the rules costs only the job that it is about."""

import sys
from dataclasses import replace

import pytest

from tests.support.story import RUN, Story
from tfwatchd.core import containment, engine
from tfwatchd.core.alerts import gpu_fault
from tfwatchd.core.frame import Point, RunReading, Series
from tfwatchd.core.history import runs
from tfwatchd.core.judge import timers
from tfwatchd.formats.tags import meaning_of


class Contained(Story):
    """With twenty other runs beside its own."""

    def _step(self, frame):
        point = Point(frame.wall_time, int(self.now), 1.0)
        others = (
            RunReading(f"/other/{n}", ("f",), (Series("loss", "f", meaning_of("loss"), (point,), 0),))
            for n in range(20)
        )
        return containment.step(self.state, replace(frame, runs=(*frame.runs, *others)), self.thresholds)


def break_for(monkeypatch, module, name, is_broken):
    original = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: 1 / 0 if is_broken(*given) else original(*given))


def test_data_times_near_the_largest_float_are_no_evidence():
    story = Story(tags=(("data_time", sys.float_info.max), ("time", sys.float_info.max)))
    assert story.trains(minutes=2).alerts == []


def test_a_broken_run_raises_an_alert_of_its_own_and_hides_no_other_jobs_hang(monkeypatch):
    break_for(monkeypatch, runs, "update", lambda _, reading, *rest: reading.path in ("/other/3", "/other/16"))
    story = Contained().trains(minutes=1).rests(minutes=1)
    assert sorted((told.alert, told.run) for told in story.told) == [
        ("TrainingStalled", RUN),
        ("WatcherBlind", "/other/16"),
        ("WatcherBlind", "/other/3"),
    ]
    assert (len(story.snapshot.runs), type(story.snapshot.exception)) == (19, ZeroDivisionError)


def test_a_job_whose_state_breaks_a_rule_starts_afresh(monkeypatch):
    story = Contained().trains(minutes=2, sparse=True)
    break_for(monkeypatch, timers, "advance", lambda case: case.job.is_visible and case.job.watched_seconds > 100)
    story.trains(minutes=1)
    (told,) = story.told
    assert (told.alert, told.run, dict(told.labels)) == ("WatcherBlind", RUN, {"source": "rules", "pid": "100"})
    monkeypatch.undo()
    assert story.rests(minutes=1).alerts[-1] == ("firing", "TrainingStalled", "deadlock")
    assert ("resolved", "WatcherBlind", "unknown") in story.trains(minutes=15, sparse=True).alerts


@pytest.mark.parametrize("is_broken", [lambda before, *_: before, lambda _, jobs, frame, limits: frame.sources])
def test_an_exception_that_is_no_jobs_is_the_hosts_alert(monkeypatch, is_broken):
    story = Contained().trains(seconds=30)
    break_for(monkeypatch, gpu_fault, "judge", is_broken)
    with pytest.raises(ZeroDivisionError):
        engine.step(story.state, story.snapshot.frame, story.thresholds)
    assert [(told.alert, told.run) for told in story.trains(minutes=1).told] == [("WatcherBlind", "")]
