"""Verdicts that simpler rules get wrong, and what `explain` says of each."""

import math
import signal
from dataclasses import replace

import pytest

from tests.core.test_slowed import SWAPS
from tests.core.test_stacks import Sampled, place, profile
from tests.support.story import GIB, MIB, PID, RUN, Story, once
from tfwatchd.core.frame import Neighbour, Point, Purpose, QueueFacts, Series, ThreadReading, Wait
from tfwatchd.core.frame.missing import Missing
from tfwatchd.core.frame.stacks import StackActivity
from tfwatchd.core.thresholds import Thresholds
from tfwatchd.formats.tags import meaning_of
from tfwatchd.views import explanations

HANG = [("firing", "TrainingStalled", "deadlock")]


def explained(story):
    return explanations.document(story.snapshot)["jobs"][0]


def test_explain_shows_the_phase_its_checks_and_when_the_alert_is_due():
    job = explained(Story().trains(2).rests(seconds=24))
    assert list(explanations.lines([job])) == [
        "/runs/resnet: no progress for 21 s.",
        "  Rule 5 (blocked) has applied for 21 s: it is blocked in the middle of its work.",
        "  The time limit is 30 s (stall_seconds).",
        "  If this goes on, TrainingStalled will fire within about 9 s.",
        "  Measured just now:",
        "  - The last step was logged 24 s ago (new steps usually appear within 3.0 s), so the next is late.",
        "  - The job uses 0.01 cores (usually 1.0 cores), which counts as idle.",
        "  - GPU use is 0% (usually 95%), which counts as idle.",
        "  - It reads and writes 0 B/s, which is too little to count as work.",
        "  - Its main thread uses 0 cores (usually 0.3 cores), so it is asleep.",
    ]
    assert (job["pid"], job["run"], job["phase_seconds"], job["alert_after_seconds"]) == (PID, RUN, 21, 30)


@pytest.mark.parametrize(
    ("phase", "state", "how"),
    [
        ("blocked", "waiting", {}),
        ("polling", "waiting", {"main_cores": 0.01}),
        ("spinning", "waiting", {"gpu": 1.0, "power": 100, "main_cores": 1}),
        ("suspended", "waiting", {"main_wait": Wait.STOPPED}),
        ("other_work", "running", {"main_cores": 1}),
    ],
)
def test_a_job_that_makes_no_steps_never_shows_its_old_rate(phase, state, how):
    story = Story(gpu=None if phase == "polling" else 0.95).trains(2).rests(seconds=24, **how)
    (run,) = story.snapshot.runs
    assert (explained(story)["phase"], run.state, run.steps_per_second, story.alerts) == (phase, state, 0, [])


@pytest.mark.parametrize("share", [0.74, 0.625, 0.5])
@pytest.mark.parametrize("gpu", [0.95, None])
def test_a_job_that_swaps_and_has_lost_a_quarter_of_its_rate_is_starved(share, gpu):
    story = Story(rate=8, gpu=gpu).trains(2).mark().crawls(share, 8, sparse=True, **SWAPS)
    assert story.alerts == [("firing", "InputStarved", "swapping")]
    assert story.told[0].seconds <= 90
    assert story.snapshot.runs[0].usual_steps_per_second == pytest.approx(8)


@pytest.mark.parametrize(
    ("scene", "how", "by_share"), [({}, SWAPS, 0.7), ({}, {}, 0.45), ({"gpu": None}, {"main_cores": 1}, 0.2)]
)
def test_the_usual_rate_does_not_follow_a_slow_fall(scene, how, by_share):
    story = Story(**scene).trains(2).mark()
    for minute in range(40):
        if story.crawls(1 - (minute + 1) / 48, 1, tick_seconds=6, **how).told:
            break
    assert [status for status, _, _ in story.alerts] == ["firing"]
    assert 1 - story.told[0].seconds / 60 / 48 >= by_share


@pytest.mark.parametrize(
    "fault", [{"loader_wait": Wait.STORAGE}, {"main_wait": Wait.STOPPED}, {}], ids=["storage", "Ctrl-Z", "deadlock"]
)
def test_a_past_fault_does_not_delay_the_next_alert(fault):
    story = Story().trains(2)
    for _ in range(3 if fault else 1):
        story.rests(4, sparse=True, **fault).trains(1)
    assert story.mark().rests(1).alerts[-1:] == HANG
    assert story.told[-1].seconds <= 36


def test_a_pause_that_recurs_is_a_habit_which_is_shown_and_then_forgotten():
    story = Story()
    for _ in range(4):
        story.trains(2).rests(1)
    assert story.alerts == once("TrainingStalled", "deadlock") * 2
    assert "it often pauses for 57 s; this allowance ends in 6 min" in explained(story)["reason"]
    assert story.trains(10).mark().rests(1).told[-1].seconds == pytest.approx(33, abs=3)


def test_a_polling_hang_with_no_gpu_is_no_starvation_and_takes_five_minutes():
    story = Story(gpu=None, main_cores=0.1, compute_cores=0, loader_cores=0, background_cores=0, flush_every=2)
    assert story.trains(1).mark().rests(6, sparse=True, main_cores=0.002).alerts == HANG
    assert story.told[0].seconds <= 330


RETRIES = {"loader_cores": 1}


@pytest.mark.parametrize("gpu", [0.95, None])
@pytest.mark.parametrize(
    ("seen", "scene", "how"),
    [
        (None, {"loader_process": True}, RETRIES),
        (None, {"graph": (QueueFacts("names", 32, 0, None, ()),)}, RETRIES),
        (profile(1.0, loading=1.0), {}, {"main_cores": 1}),
    ],
    ids=["a worker", "a queue runner", "the main thread"],
)
def test_a_loader_that_gets_nowhere_is_a_busy_loop(gpu, seen, scene, how):
    story = Sampled(gpu=gpu, **scene).trains(2).mark()
    story.profile = seen
    assert story.rests(6, sparse=True, **how).trains(1).alerts == once("TrainingStalled", "busy_loop")
    assert story.told[0].seconds <= 300


@pytest.mark.parametrize(
    ("how", "seen"),
    [
        pytest.param({"main_cores": 1}, profile(0.0, compiling=1.0), id="compiles"),
        pytest.param({"main_cores": 1}, profile(0.0, other=1.0), id="scores"),
        pytest.param({"compute_cores": 1}, profile(0.0, training=1.0), id="compiles in another thread"),
        pytest.param(RETRIES | {"leak": MIB / 10}, profile(1.0, input_wait=1.0), id="fills a buffer from memory"),
        pytest.param(RETRIES | {"read": MIB}, profile(1.0, input_wait=1.0), id="skips batches"),
    ],
)
def test_real_work_on_the_cpu_is_no_busy_loop(how, seen):
    story = Sampled(loader_process=True).trains(2)
    story.profile = seen
    assert [each for each in story.rests(8, sparse=True, **how).alerts if each[1] != "OutOfMemorySoon"] == []


@pytest.mark.parametrize(("waited", "alerts"), [(0.85, once("InputStarved", "slow_preprocessing")), (0.1, [])])
def test_a_job_that_loads_in_its_main_process_is_starved_and_a_small_model_is_not(waited, alerts):
    story = Sampled(profile=profile(waited, loading=waited), gpu=0.14, main_cores=1, compute_cores=0, loader_cores=0)
    assert story.trains(12).alerts == alerts[:1]
    story.profile = profile(0.1, loading=0.1)
    assert story.trains(3, sparse=True).alerts == alerts
    assert all(told.seconds <= 90 for told in story.told[:1])


@pytest.mark.parametrize(
    ("doing", "gpu", "cause", "seconds"),
    [
        (StackActivity.EXITING, 0.95, "exit_hang", 255),
        (StackActivity.EXITING, None, "exit_hang", 615),
        (StackActivity.NETWORK, 0.95, "network_wait", 255),
    ],
)
def test_a_hang_after_the_last_step_is_a_warning_which_comes_sooner_beside_a_gpu(doing, gpu, cause, seconds):
    story = Sampled(places=(place(PID, doing),), gpu=gpu).trains(2).mark().rests(seconds=seconds, closed=True)
    (told,) = story.told
    assert (told.alert, told.cause, told.severity) == ("TrainingStalled", cause, "warning")
    assert told.seconds >= seconds - 15
    assert story.snapshot.runs[0].state == "stalled"


@pytest.mark.parametrize("gpu", [0.95, None])
def test_a_hang_at_the_start_of_the_second_epoch(gpu):
    story = Story(gpu=gpu, log_every=300, main_cores=0.04, compute_cores=0, loader_cores=0.02).trains(seconds=51)
    assert story.mark().rests(1, main_cores=0.0003).alerts == HANG
    assert story.told[0].seconds <= 45


class OneFastPoint(Story):
    def _run(self, scene):
        run, ahead = super()._run(scene), Point(self.wall_offset + self.now + 120, int(self.step), 1)
        fast = [Series("accuracy", run.files[-1], meaning_of("accuracy"), (ahead,), 0)] * (self.now == 60)
        return replace(run, series=(*run.series, *fast))


def test_a_point_from_a_fast_clock_hides_no_crash():
    assert OneFastPoint().trains(seconds=63).exits(256).rests(1).alerts == [("firing", "TrainingDied", "crashed")]


@pytest.mark.parametrize(
    ("scene", "how"), [({}, {"loss": math.nan}), ({"gpu": None}, {"tags": (("grad_norm", math.nan),)})]
)
def test_in_a_sparse_event_file_one_nan_is_enough(scene, how):
    story = Story(log_every=504, tags=(("grad_norm", 1),), **scene).trains(seconds=168).trains(seconds=84, **how)
    assert story.mark().trains(seconds=30, **how).alerts == [("firing", "LossNotFinite", "unknown")]
    assert story.told[0].seconds <= 20


@pytest.mark.parametrize("limit", [Missing("no limit"), 60 * GIB])
def test_a_forecast_ends_with_its_limit(limit):
    story = Story(leak=8 * MIB).trains(8)
    assert story.trains(seconds=30, memory_limit=limit).alerts == once("OutOfMemorySoon")


@pytest.mark.parametrize(("share", "cause"), [(0.05, "slow_preprocessing"), (0.3, "cpu_contention")])
def test_on_a_busy_host_the_cause_that_explains_most_of_the_loss_is_named(share, cause):
    crowded = {
        "loader_cores": 0.3,
        "run_queue_cores": 1,
        "neighbour_cores": 7,
        "neighbours": (Neighbour(7, "zstd", 7),),
    }
    (told,) = Story().trains(2).crawls(share, 2, **crowded).told
    assert (told.alert, told.cause, "zstd (pid 7" in told.evidence) == ("InputStarved", cause, True)


@pytest.mark.parametrize("scene", [{"tags": (("data_time", 0.8), ("time", 1.0))}, {"queue": 0}])
def test_a_long_slow_seconds_still_sees_a_dense_log(scene):
    story = Story(Thresholds(slow_seconds=600), rate=1, log_every=1, gpu=0.2, **scene).trains(12, sparse=True)
    assert [(told.alert, 600 <= told.seconds <= 630) for told in story.told] == [("InputStarved", True)]


@pytest.mark.parametrize("gpu", [0.95, None])
def test_a_high_slow_ratio_counts(gpu):
    story = Story(Thresholds(slow_ratio=0.8), gpu=gpu).trains(2).trains(3, rate=3.9).trains(1)
    assert story.alerts == once("TrainingSlow")


def test_an_alerts_text_stays_current_and_its_labels_do_not_change():
    story = Story().trains(2).crawls(0.2, 2).crawls(0.2, 3, sparse=True, **SWAPS)
    (incident,) = story.snapshot.incidents
    assert (incident.finding.cause, len(story.told)) == ("unknown", 1)
    assert incident.current.summary.endswith("because it is swapping.")
    assert "1.2 steps/s for 5 min" in incident.current.evidence


def test_a_crash_loop_says_how_often_it_has_failed():
    story = Story().trains(1)
    for _ in range(4):
        story.exits(signal.SIGSEGV).restarts(0).trains(1)
    assert "has failed 4 times" in story.snapshot.incidents[0].current.summary


@pytest.mark.parametrize(
    ("kind", "named", "alerts"), [("trainer", Purpose.NOTEBOOK, HANG), ("evaluator", Purpose.TRAINER, [])]
)
@pytest.mark.parametrize("table", ["overrides", "job_overrides"])
def test_the_settings_overrule_the_guess_at_a_jobs_kind(kind, named, alerts, table):
    thresholds = Thresholds(**{table: (("*res*", Thresholds(kind=kind)),)})
    story = Story(thresholds, job_fields=(("purpose", named), ("name", "resnet.py")))
    assert story.trains(2).rests(2).alerts == alerts


@pytest.mark.parametrize(("doing", "connected"), [(None, False), (StackActivity.LOCK, True)])
def test_a_learner_with_nobody_to_wait_for_hangs_like_any_job(doing, connected):
    scene = {"tags": (("rollout/ep_rew_mean", 1),), "job_fields": (("connected", connected),)}
    story = Sampled(places=doing and (place(PID, doing),), **scene).trains(2).mark().rests(1)
    assert (story.alerts, story.told[0].seconds <= 45) == (HANG, True)


def test_an_evaluation_that_uses_the_gpu_lightly_is_no_starvation_behind_a_dense_log():
    assert Story().trains(2).crawls(0.12, 3, sparse=True, rate=0).trains(1).alerts == []


def test_slow_first_steps_of_a_graph_with_queues_are_no_busy_loop():
    story = Story(gpu=None, graph=(QueueFacts("batch", 32, 0, None, ()),), rate=0.2, log_every=100, main_cores=0.0001)
    assert story.trains(6, sparse=True).alerts == []


class WithAnIdleWriter(Story):
    """Another process holds an event file open in the same folder."""

    def _step(self, frame):
        (job,) = frame.jobs
        idle = {"threads": (ThreadReading(9, 9, Wait.LOCK, 0),), "cpu_seconds_total": 0, "monotonic_seconds": self.now}
        other = replace(job, key="9-0", pid=9, pids=(9,), files=(f"{RUN}/events.9",), ticks=1, **idle)
        return super()._step(replace(frame, jobs=(other, job)))


def test_a_second_writer_that_never_made_a_step_is_not_hung():
    story = WithAnIdleWriter(gpu=None).trains(3)
    assert (story.alerts, story.state.runs[RUN].baseline.level.main_cpu_cores) == ([], pytest.approx(0.3))


@pytest.mark.parametrize("gpu", [0.95, None])
def test_a_queue_that_has_just_run_dry_is_starvation_though_most_of_its_readings_are_full(gpu):
    story = Story(gpu=gpu, queue=1.0).trains(2).crawls(0.2, seconds=27, loader_cores=1, compute_cores=0.5)
    assert story.crawls(0.2, 1, loader_cores=1, compute_cores=0.5, queue=0).alerts[0][1] == "InputStarved"
