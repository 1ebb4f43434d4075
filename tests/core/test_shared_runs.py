"""Two trainers that log into one folder."""

from dataclasses import replace

import pytest

from tests.support.story import RUN, Story
from tfwatchd.core import restore
from tfwatchd.core.frame import Meaning, Point, Role, Series, ThreadReading, Wait
from tfwatchd.store import states

RIVAL_FILE = f"{RUN}/events.9"


class WithARival(Story):
    """The other trainer makes 20 steps a second on a CPU, whatever the story's own does."""

    has_rival = True

    def _step(self, frame):
        if not self.has_rival:
            return super()._step(frame)
        threads = (ThreadReading(9, 9, Wait.RUNNING, self.now),)
        busy = {"threads": threads, "cpu_seconds_total": self.now, "monotonic_seconds": self.now}
        rival = replace(self._job(self.scene), key="9-0", pid=9, pids=(9,), files=(RIVAL_FILE,), **busy)
        loss = Series("loss", RIVAL_FILE, Meaning(Role.LOSS), (Point(frame.wall_time, int(20 * self.now), 1),), 0)
        runs = tuple(replace(run, files=(*run.files, RIVAL_FILE), series=(*run.series, loss)) for run in frame.runs)
        return super()._step(replace(frame, jobs=(rival, *frame.jobs), runs=runs))

    def _job(self, scene):
        """Its counters advance only once a tick."""
        if getattr(self, "_read_at", None) != self.now:
            self._read_at = self.now
            self._reading = super()._job(scene)
        return self._reading

    def usual_rates(self):
        return {key: job.log.baseline.steps_per_second for key, job in self.state.jobs.items()}


def told(story):
    return [(each.incident.status, each.alert, dict(each.labels).get("pid")) for each in story.told]


def test_one_trainers_steps_do_not_hide_the_others_hang():
    story = WithARival(gpu=None).trains(2).mark().rests(1)
    assert told(story) == [("firing", "TrainingStalled", "100")]
    assert story.told[0].seconds <= 45
    assert [(run.path, run.state) for run in story.snapshot.runs] == [(RUN, "stalled")]


def test_a_trainer_keeps_its_usual_rate_when_another_comes_and_goes():
    story = WithARival(gpu=None)
    story.has_rival = False
    story.trains(1).has_rival = True
    assert story.trains(seconds=3).usual_rates()["100-0"] == pytest.approx(6)
    assert story.trains(1).usual_rates() == {"100-0": pytest.approx(6), "9-0": pytest.approx(20)}
    story.has_rival = False
    assert story.trains(seconds=6).usual_rates() == {"100-0": pytest.approx(6)}
    assert story.alerts == []


def test_the_hang_of_one_goes_on_through_a_restart_of_the_daemon():
    story = WithARival(gpu=None).trains(2).rests(1)
    stored = states.unpack(states.pack(story.state))
    story.state = restore.resume(stored, [], story.now, lambda _: True, lambda _: True)
    story.rests(seconds=6, deleted=True).rests(1)
    assert told(story) == [("firing", "TrainingStalled", "100")]


def test_the_crash_of_one_names_its_pid_and_its_own_step():
    story = WithARival(gpu=None).trains(1).exits(1 << 8)
    assert told(story) == [("firing", "TrainingDied", "100")]
    assert story.state.deaths[RUN].step == 360
    assert story.snapshot.runs[0].state == "running"
