"""TimeLimitSoon. The story's job makes 360 steps a minute."""

from dataclasses import replace

from tests.support.story import Story, once
from tfwatchd.core.frame import Owner
from tfwatchd.sources.jobs import schedulers

ALERT = [("firing", "TimeLimitSoon", "unknown")]


class Allocation(Story):
    def __init__(self, limit_minutes, total_minutes=None, fields=(), **scene):
        super().__init__(**scene)
        self.total_steps = total_minutes and 360 * total_minutes
        self.allow(limit_minutes, fields)

    def allow(self, minutes, fields=()):
        limit = self.wall_offset + self.now + 60 * minutes
        known = {"limit_wall_time": limit, "owner": Owner("ada", "77")} | dict(fields)
        self.scene = replace(self.scene, job_fields=tuple(known.items()))
        return self

    def _run(self, scene):
        run = super()._run(scene)
        return replace(run, series=tuple(replace(series, total_steps=self.total_steps) for series in run.series))


def test_a_job_that_will_not_finish_is_told_early_and_once():
    story = Allocation(20, 60, save_every=300).trains(minutes=21, sparse=True)
    (told,) = story.told
    assert (told.severity, told.seconds < 120) == ("warning", True)
    assert told.summary == "/runs/resnet will not finish before Slurm's time limit, at this rate."
    assert told.evidence.startswith("the limit that it was started with is in 19 min; it needs about 59 min more;")
    assert "JobId=77" in told.remedy
    assert story.exits(15).alerts == once("TimeLimitSoon")


def test_one_that_finishes_in_time_is_not_told_though_it_never_saves():
    assert Allocation(20, 19).trains(minutes=19, sparse=True).alerts == []


def test_a_slow_start_is_no_forecast():
    assert Allocation(120, 80).trains(minutes=3, sparse=True, rate=3).trains(minutes=10, sparse=True).alerts == []


def test_with_no_total_unsaved_work_is_told_near_the_limit_and_a_save_does_not_bring_it_twice():
    story = Allocation(20).trains(minutes=16, sparse=True).trains(minutes=3, save_every=300)
    (told,) = story.told
    assert told.summary == "/runs/resnet has 5 min left before Slurm's time limit."
    assert told.evidence.endswith("; tfwatchd has seen no checkpoint.")


def test_with_no_total_a_job_that_saves_is_not_told():
    assert Allocation(20, save_every=1000).trains(minutes=20, sparse=True).alerts == []


def test_a_limit_that_has_passed_was_extended():
    assert Allocation(-1, 60).trains(minutes=5, sparse=True).alerts == []
    assert Allocation(5, 60).trains(minutes=12, sparse=True).alerts == once("TimeLimitSoon")


def test_a_requeued_job_and_a_host_without_the_first_rank_say_nothing():
    for fields in ({"was_requeued": True}, {"owner": Owner("ada", "77", group="gpu-01:29500")}):
        assert Allocation(10, 60, tuple(fields.items())).trains(minutes=10, sparse=True).alerts == []


def test_a_chain_of_jobs_is_told_once_but_a_new_run_in_its_folder_again():
    story = Allocation(10, 60, save_every=100).trains(minutes=10, sparse=True).exits(15)
    story.restarts(3600).allow(10).trains(minutes=10, sparse=True).exits(15)
    assert story.alerts == once("TimeLimitSoon")
    assert story.restarts(0).allow(10).trains(minutes=3, sparse=True).alerts == once("TimeLimitSoon") + ALERT


def test_the_limit_is_a_number_or_missing():
    assert schedulers.limit_wall_time({"SLURM_JOB_END_TIME": "1800000000"}) == 1.8e9
    for text in ("", "0", "Unknown", "nan", "9" * 400):
        assert schedulers.limit_wall_time({"SLURM_JOB_END_TIME": text}) is None
