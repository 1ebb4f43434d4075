"""A job whose progress comes from its console, or from several logs at once."""

import math
from dataclasses import replace

import pytest

from tests.support.story import PID, RUN, Story, once
from tfwatchd.core.frame import NO_STEP, Checkpoint, Point, Purpose, Series
from tfwatchd.core.thresholds import Thresholds
from tfwatchd.formats.tags import BAR, LINE, WORK, meaning_of
from tfwatchd.wrapper.restarts import Restarts


class Console(Story):
    """A bar shows each step. With `logs`, there is an event file too."""

    shares_openings = True

    def __init__(self, logs=False, **scene):
        super().__init__(**scene)
        self.last_step = math.inf  # of its bar
        self.has_events, self.due, self.axis, self.printed, self.saved = logs, True, 0, [], ()

    is_buffering = False

    def prints(self, **values):
        self.printed = list(values.items())
        return self

    def _run(self, scene):
        run, now = super()._run(scene), self.wall_offset + self.now
        points = [(BAR, int(min(self.step, self.last_step)), self.due)] + [
            (tag, NO_STEP, value) for tag, value in self.printed
        ]
        points += [(WORK, int(self.now), 1)] * (scene.rate == 0 and scene.main_cores > 0)
        points *= not self.is_buffering
        series = [
            Series(tag, "out", meaning_of(tag), (Point(now, *at),), 0, "console", self.axis) for tag, *at in points
        ]
        run, self.printed = replace(run, files=(*run.files, "out"), checkpoints=self.saved), []
        if self.has_events:
            return replace(run, series=(*run.series, *series))
        return replace(run, path="", job_key=f"{PID}-{self.generation}", series=tuple(series), has_events=False)

    def _job(self, scene):
        job = replace(super()._job(scene), name="main.py in sft", other_files=("out",))
        return job if self.has_events else replace(job, open_runs=(), files=(), has_steps=True)

    @property
    def shown(self):
        return self.snapshot.runs[0] if self.has_events else self.snapshot.jobs[0].progress


@pytest.mark.parametrize("purpose", [Purpose.SCRIPT, Purpose.SERVER, Purpose.EVALUATOR, Purpose.OTHER])
@pytest.mark.parametrize("gpu", [0.95, None])
def test_a_job_that_has_made_steps_is_training_whatever_it_is_called(purpose, gpu):
    story = Console(gpu=gpu, job_fields=(("purpose", purpose),)).trains(2).mark().rests(1)
    assert story.alerts == [("firing", "TrainingStalled", "deadlock")]
    assert story.told[0].seconds <= 45
    assert story.told[0].summary.startswith("main.py in sft (pid 100) makes no progress")


def test_a_hang_before_the_second_block_of_buffered_lines():
    story = Console(gpu=None, rate=20, main_cores=0.04, compute_cores=0, loader_cores=0, background_cores=0)
    story.step, story.is_buffering = 330, False
    story.trains(seconds=3).is_buffering = True
    story.trains(seconds=18).mark().rests(1, main_cores=0.0003)
    assert [(told.alert, told.seconds <= 45) for told in story.told] == [("TrainingStalled", True)]


@pytest.mark.parametrize("is_buffering", [False, pytest.param(True, marks=pytest.mark.xfail(strict=True))])
def test_a_fivefold_slowdown_beside_a_busy_gpu(is_buffering):
    """Until the next block of a buffered console comes, that looks like an evaluation."""
    story = Console().trains(2)
    story.is_buffering = is_buffering
    assert story.crawls(0.22, seconds=90, gpu=0.95).alerts == [("firing", "TrainingSlow", "unknown")]


def test_the_freshest_source_gives_the_step_and_one_alert_is_raised():
    story = Console(logs=True, log_every=50, flush_every=10).trains(3)
    assert (story.shown.path, story.shown.step) == (RUN, int(story.step))
    assert story.shown.steps_per_second == pytest.approx(6)
    assert story.rests(1).trains(1).alerts == once("TrainingStalled", "deadlock")


def test_a_slowdown_does_not_hand_the_step_to_another_source():
    story = Console(logs=True).trains(1).crawls(0.02, 30, sparse=True, gpu=0.95)
    assert [alert for _, alert, _ in story.alerts] == ["TrainingSlow"]


def test_the_usual_rate_is_kept_when_the_run_is_found_after_the_console():
    story = Console().trains(2)
    story.has_events = True
    assert story.trains(seconds=3).shown.usual_steps_per_second == pytest.approx(6)
    assert list(story.state.runs) == [RUN]


def test_a_job_that_has_made_its_last_step_may_rest_for_a_while():
    story = Console(gpu=None).trains(2)
    story.due = False
    assert story.trains(seconds=3).rests(9, sparse=True).alerts == []
    assert story.snapshot.jobs[0].state == "finished"
    assert story.exits(1 << 8).alerts == []


@pytest.mark.parametrize("logs", [True, False])
def test_a_job_that_trains_on_after_a_finished_bar_is_still_watched(logs):
    story = Console(logs, flush_every=20).trains(2, rate=1, log_every=10**6, gpu=0.0, main_cores=1)
    story.due, story.last_step = False, story.step
    story.trains(5).mark().rests(1)
    assert [(told.alert, told.seconds <= 45) for told in story.told] == [("TrainingStalled", True)]


def test_the_wait_between_two_finished_bars_is_no_slowdown():
    story = Console().trains(2)
    for _ in range(10):
        story.due = False
        story.trains(seconds=3).rests(seconds=30).due = True
        story.trains(seconds=3)
    assert story.alerts == []


def test_training_after_a_quicker_bar_is_no_slowdown():
    story = Console().trains(2, rate=900)
    story.axis, story.step = 1, 0
    assert story.trains(5, sparse=True).alerts == []


def test_an_evaluation_bar_that_moves_is_no_stall_however_long():
    assert Console().trains(2).trains(45, sparse=True, rate=0).trains(1).alerts == []


@pytest.mark.parametrize(
    ("scene", "values", "saved", "alerts"),
    [
        ({}, {"loss": math.nan}, (), 1),
        ({}, {"val_loss": math.nan}, (), 0),
        ({}, {"loss": 0.0, "grad_norm": math.nan}, (), 1),
        ({"gpu": None}, {"loss": 1.2, "grad_norm": math.nan}, (), 1),
        ({}, {"loss": 1.2, "grad_norm": math.nan}, (Checkpoint(1.8e9, "/checkpoint-500", 1, unscaled=True),), 1),
        ({}, {"loss": 1.2, "grad_norm": math.nan}, (), 0),  # mixed precision overflows now and then
    ],
)
def test_in_a_sparse_log_one_value_that_is_not_finite_is_enough(scene, values, saved, alerts):
    story = Console(**scene).trains(1).prints(loss=1.5, val_loss=2, grad_norm=1).trains(2)
    story.saved = saved
    story.prints(**values).trains(seconds=3).mark().trains(1)
    assert [(told.alert, told.seconds <= 20) for told in story.told] == [("LossNotFinite", True)] * alerts


def test_one_nan_in_a_dense_log_is_not():
    story = Console()
    for loss in [1] * 20 + [math.nan]:
        story.prints(loss=loss).trains(seconds=3)
    assert story.trains(seconds=30, rate=0).prints(loss=1).trains(1).alerts == []


@pytest.mark.parametrize("tag", ["GPU_0/load", "system/cpu_percent", "DeviceStatsMonitor.on_train_batch_end/active"])
def test_a_monitors_tag_is_never_the_step(tag):
    story = Story(log_every=6000, beats=((tag, 0.9),)).trains(5)
    assert story.snapshot.runs[0].step is None
    assert story.trains(15, sparse=True).snapshot.runs[0].step == 6000


def attempt(story, last_seen):
    """From step 0, on a console of its own."""
    story.last_step, story.axis = last_seen, story.axis + 1
    return story.restarts(0).trains(minutes=3, sparse=True)


@pytest.mark.parametrize(("further", "refused"), [(2, True), (100, False)])
def test_exec_takes_no_later_look_at_the_same_crash_for_progress(further, refused):
    restarts, refusals = Restarts(9), []
    for count in range(3):
        story = Console()
        story.last_step = 300 + further * count
        restarts.observe(story.trains(minutes=3, sparse=True).snapshot)
        refusals.append(restarts.refusal(180))
    assert refusals == ["", "", "the last 2 restarts got no further than step 304" * refused]


@pytest.mark.parametrize(("further", "alerts"), [(2, [("firing", "TrainingDied", "crashed")]), (100, [])])
def test_nor_does_the_daemon_when_a_launcher_restarts_the_job(further, alerts):
    story = Console(job_fields=(("launcher_key", "9-9"),))
    for count in range(3):
        attempt(story, 300 + further * count).exits(256, restarted=True)
    assert story.alerts == alerts


@pytest.mark.parametrize("earlier", [WORK, LINE])
def test_a_clock_that_is_set_back_hides_no_step_and_no_hang(earlier):
    story = Console(thresholds=Thresholds(busy_stall_seconds=40))
    story.prints(**{earlier: 1}).trains(seconds=39).wall_offset -= 600
    assert story.trains(minutes=3).alerts == []
    assert (story.shown.step, story.shown.steps_per_second) == (story.step, pytest.approx(6))
    assert story.mark().rests(minutes=10, sparse=True).alerts == [("firing", "TrainingStalled", "deadlock")]
    assert story.told[0].seconds <= 45


def diverges_in_its_last_block(**scene):
    story = Console(**scene).prints(loss=0.5).trains(seconds=30)
    return story.prints(loss=math.nan).trains(seconds=3)


def test_a_nan_in_the_last_block_is_reported_and_held():
    story = diverges_in_its_last_block().exits(0).rests(10, sparse=True)
    assert story.alerts == [("firing", "LossNotFinite", "unknown")]
    assert story.told[0].evidence.endswith("and the job has ended.")
    assert story.rests(6, sparse=True).alerts == once("LossNotFinite")


def test_a_nan_is_reported_once_if_the_job_ends_a_while_after_its_last_step():
    story = diverges_in_its_last_block().trains(seconds=30)
    story.due = False
    assert story.trains(seconds=9).exits(0).rests(1).alerts == once("LossNotFinite")


@pytest.mark.parametrize(("purpose", "status"), [(Purpose.TRAINER, 2), (Purpose.TRAINER, 15), (Purpose.NOTEBOOK, 0)])
def test_whoever_stops_a_job_at_its_first_nan_is_not_told_of_it(purpose, status):
    assert diverges_in_its_last_block(job_fields=(("purpose", purpose),)).exits(status).rests(1).alerts == []


def test_the_arrival_of_a_block_is_no_change_of_rate():
    story = Console()
    for _ in range(6):
        story.is_buffering = True
        story.trains(seconds=57).is_buffering = False
        story.trains(seconds=3)
    assert (story.alerts, story.shown.steps_per_second) == ([], pytest.approx(6))
