"""What the charts and an incident's timeline are drawn from."""

import math

from tests.support.story import RUN, Story
from tfwatchd.views import incidents
from tfwatchd.views.history import History


class Charted(Story):
    def __init__(self, **scene):
        super().__init__(**scene)
        self.history, self.snapshots = History(), []

    def _step(self, frame):
        state, snapshot, transitions = super()._step(frame)
        self.history.add(snapshot)
        self.snapshots.append(snapshot)
        return state, snapshot, transitions

    def last_seconds_with(self, figure, key=RUN):
        found = self.history.of(key)
        return max(time for time, value in zip(found["time"], found[figure], strict=True) if value) - self.wall_offset


def test_a_job_that_evaluates_has_a_rate_of_0_and_no_loss():
    story = Charted().trains(2).trains(2, rate=0)
    assert story.snapshot.jobs[0].verdict.phase == "other_work"
    assert story.history.of(RUN)["steps_per_second"][-1] == 0
    assert 117 <= story.last_seconds_with("loss") == story.last_seconds_with("steps_per_second") <= 135


def test_a_log_whose_writer_is_not_visible_has_no_readings_after_its_last_step():
    story = Charted(linked=False).trains(1).rests(1)
    assert story.last_seconds_with("loss") == story.last_seconds_with("steps_per_second") == 60


def test_a_job_keeps_its_charts_when_another_takes_its_run_over():
    story = Charted().trains(1).exits(1 << 8).restarts(0).trains(1)
    assert story.last_seconds_with("loss", "100-0") == 60
    assert story.last_seconds_with("loss") == story.now


def test_an_ended_job_keeps_its_charts_for_a_day():
    story = Charted().trains(seconds=15).exits(0)
    assert story.rests(seconds=23 * 3600, tick_seconds=3600).history.times(RUN)
    assert not story.rests(seconds=2 * 3600, tick_seconds=3600).history.times(RUN)


def test_the_timeline_of_a_nan_has_the_loss_and_not_the_queue():
    story = Charted(queue=0.9).trains(1).trains(1, loss=math.nan)
    incident = story.told[0].incident
    table = incidents.timeline(incidents.document(incident), incidents.moments(incident, story.snapshots))
    assert table.headings == ["TIME", "STATE", "STEP", "LOSS", "STEPS/S", ""]
    assert (table.rows[1][3], table.rows[-1][3]) == ("0.5", "NaN")


def test_a_resolved_incident_keeps_its_latest_evidence():
    fired, resolved = (incidents.document(told.incident) for told in Story().trains(2).rests(5).trains(1).told)
    assert " s; " in fired["evidence"]
    assert "idle for 5 min" in resolved["evidence"].lower()
