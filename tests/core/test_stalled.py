import pytest

from tests.support.story import MIB, Story, once
from tfwatchd.core.frame import Wait
from tfwatchd.core.frame.missing import Missing
from tfwatchd.core.thresholds import Thresholds

SLEEPY = {"gpu": None, "main_cores": 0.002, "compute_cores": 0, "loader_cores": 0, "background_cores": 0.0002}


@pytest.mark.parametrize(
    "scene",
    [
        pytest.param({}, id="gpu"),
        pytest.param({"gpu": None}, id="no gpu"),
        pytest.param({"gpu": Missing("MIG")}, id="no utilization"),
        pytest.param({"flush_every": 120}, id="buffered"),
        pytest.param({"log_every": 6 * 1200}, id="in its first long epoch"),
        pytest.param({"background_cores": 0.04}, id="chatty tracker"),
        pytest.param(SLEEPY, id="mostly asleep when well"),
    ],
)
def test_a_hang_is_reported_once_within_45_seconds_and_resolved(scene):
    story = Story(**scene).trains(minutes=5).mark().rests(minutes=20, sparse=True).trains(minutes=3, sparse=True)

    assert story.alerts == once("TrainingStalled", "deadlock")
    assert 30 <= story.told[0].seconds <= 45
    assert story.told[0].incident.id == story.told[1].incident.id


def test_records_flushed_during_the_hang_neither_delay_nor_resolve_it():
    story = Story(flush_every=70).trains(minutes=5).mark().rests(seconds=15).flushes().rests(minutes=2).flushes()
    assert story.alerts == [("firing", "TrainingStalled", "deadlock")]
    assert story.told[0].seconds <= 45


@pytest.mark.parametrize(
    ("scene", "main_wait", "seconds"),
    [
        pytest.param({}, Wait.TIMER, 45, id="on a timer"),
        pytest.param({"flush_every": 120}, Wait.LOCK, 45, id="on a lock, behind a buffered log"),
        pytest.param(
            {"gpu": None, "main_cores": 0.03, "compute_cores": 0.02, "loader_cores": 0.01},
            Wait.TIMER,
            330,
            id="light job",
        ),
        pytest.param({"compute_cores": 0, "loader_cores": 0}, Wait.TIMER, 100, id="with no other thread to tell"),
        pytest.param({"log_every": 6 * 3600}, Wait.TIMER, 100, id="in its first long epoch"),
    ],
)
def test_a_main_thread_that_polls_hard_is_still_a_hang(scene, main_wait, seconds):
    story = Story(**scene).trains(minutes=5).mark().rests(minutes=6, sparse=True, main_cores=0.01, main_wait=main_wait)
    assert story.alerts == [("firing", "TrainingStalled", "deadlock")]
    assert story.told[0].seconds <= seconds


def test_a_loop_that_sleeps_five_times_longer_behind_a_buffered_log_is_slow_and_not_stalled():
    story = Story(gpu=None, main_cores=0.03, compute_cores=0, loader_cores=0, main_wait=Wait.TIMER, flush_every=9)
    assert story.trains(minutes=5).crawls(0.2, minutes=10, sparse=True).alerts == [
        ("firing", "TrainingSlow", "unknown")
    ]


def test_a_job_with_a_queue_hangs_on_it_even_if_it_last_read_full():
    story = Story(queue=1.0).trains(minutes=5).rests(minutes=2).trains(minutes=1)
    assert story.alerts == once("TrainingStalled", "empty_queue")
    assert "last read 100% full" in story.told[0].evidence


def test_a_queue_is_not_blamed_for_a_main_thread_that_sleeps():
    story = Story(queue=1.0).trains(minutes=5).rests(minutes=2, main_wait=Wait.TIMER)
    assert story.alerts == [("firing", "TrainingStalled", "deadlock")]


@pytest.mark.parametrize(
    "how", [{"main_wait": Wait.STOPPED}, {"frozen": True}, {"main_wait": Wait.STOPPED, "gpu": 1.0}]
)
def test_a_stopped_or_frozen_job_is_suspended(how):
    story = Story(queue=1.0).trains(minutes=5).rests(minutes=2, background_cores=0, **how).trains(minutes=1)
    assert story.alerts == once("TrainingStalled", "suspended")


def test_threads_that_cannot_be_read_give_no_cause():
    story = Story().trains(minutes=5).rests(minutes=2, main_wait=Wait.UNKNOWN)
    assert story.alerts == [("firing", "TrainingStalled", "unknown")]


def test_a_thread_stuck_on_storage_is_no_deadlock():
    story = Story().trains(minutes=5).rests(minutes=2, loader_wait=Wait.STORAGE, written_back=50 * MIB)
    assert story.alerts == [("firing", "TrainingStalled", "storage_hang")]


@pytest.mark.parametrize(
    ("wait_status", "age_seconds", "cause"), [(9, 600, "worker_died"), (15, 600, "deadlock"), (1 << 8, 1, "deadlock")]
)
def test_a_worker_that_failed_before_the_hang_is_named(wait_status, age_seconds, cause):
    story = Story().trains(minutes=5).loses_a_worker(wait_status, age_seconds).trains(seconds=6).rests(minutes=2)
    assert story.alerts == [("firing", "TrainingStalled", cause)]


def test_a_gpu_at_full_utilization_and_low_flat_power_hangs_in_a_collective():
    story = (
        Story()
        .trains(minutes=5)
        .mark()
        .rests(minutes=5, sparse=True, gpu=1.0, power=100, main_cores=1)
        .trains(minutes=1)
    )
    assert story.alerts == once("TrainingStalled", "collective_hang")
    assert story.told[0].seconds <= 90
    assert "a flat 100 W (usually 374 W)" in story.told[0].evidence


@pytest.mark.parametrize("powers", [(300, 300), (90, 190), (Missing("unsupported"),) * 2])
def test_a_full_gpu_whose_power_is_high_moving_or_unknown_is_working(powers):
    story = Story().trains(minutes=5)
    for power in powers * 50:
        story.rests(seconds=3, gpu=1.0, power=power, main_cores=1)
    assert story.alerts == []


def test_a_stall_says_how_much_work_is_unsaved():
    story = Story(save_every=1200).trains(minutes=6).rests(minutes=1)
    assert "3 min of work is unsaved since /runs/resnet/model-1200.pt" in story.told[0].evidence


def test_a_host_that_was_paused_with_its_jobs_raises_nothing():
    story = Story().trains(minutes=5)
    story.now += 7200
    assert story.rests(seconds=3).trains(minutes=5, sparse=True).alerts == []


def test_settings_give_chosen_runs_more_patience():
    patient = Thresholds(overrides=(("/runs/res*", Thresholds(stall_seconds=600)),))
    story = Story(patient).trains(minutes=5).mark().rests(minutes=15, sparse=True)
    assert [told.seconds for told in story.told] == [600]


def test_the_fsync_of_a_large_checkpoint_is_no_stall():
    story = Story().trains(minutes=5).rests(seconds=9, main_cores=1, written=500 * MIB)
    assert (
        story.rests(minutes=4, sparse=True, main_wait=Wait.STORAGE, written_back=20 * MIB).trains(minutes=1).alerts
        == []
    )


@pytest.mark.parametrize(
    "work",
    [
        pytest.param({"gpu": 0.9, "main_cores": 0.2}, id="evaluation"),
        pytest.param({"main_cores": 1}, id="metrics or compilation on one core"),
        pytest.param({"loader_cores": 1, "read": 80 * MIB}, id="shuffle buffer filling"),
        pytest.param({"main_cores": 0.02, "written": 20 * MIB}, id="checkpoint"),
        pytest.param({"main_wait": Wait.TRACED, "main_cores": 0.0001}, id="a debugger in use"),
        pytest.param({"closed": True, "main_cores": 1}, id="training is over and the process works on"),
    ],
)
def test_ten_minutes_of_silence_with_a_reason_is_no_stall(work):
    assert Story().trains(minutes=5).rests(minutes=10, sparse=True, **work).trains(minutes=5, sparse=True).alerts == []


@pytest.mark.parametrize(
    "log", [{"flush_every": 120}, {"log_every": 6 * 1200}, {"log_every": 6 * 1200, "flush_every": 5}]
)
@pytest.mark.parametrize("job", [{}, SLEEPY | {"main_wait": Wait.TIMER}], ids=["busy", "sleepy"])
def test_a_buffered_or_sparse_log_is_no_stall(log, job):
    assert Story(**log, **job).trains(minutes=4).trains(minutes=126, sparse=True).alerts == []


def test_a_job_that_sleeps_a_minute_between_steps_is_no_stall():
    story = Story(**SLEEPY, main_wait=Wait.TIMER, rate=1 / 3, log_every=1)
    for _ in range(10):
        story.trains(seconds=3).rests(seconds=57)
    assert story.alerts == []


def test_work_that_never_ends_meets_a_ceiling():
    story = (
        Story()
        .trains(minutes=5)
        .mark()
        .trains(minutes=40, sparse=True, rate=0, gpu=0.7, main_cores=0.6)
        .trains(minutes=1)
    )
    assert story.alerts == once("TrainingStalled", "unknown")
    assert 1800 <= story.told[0].seconds < 1810


def test_silence_proves_nothing_about_a_job_that_is_out_of_sight():
    story = Story(linked=False).trains(minutes=5)
    assert story.snapshot.runs[0].state == "running"
    story.rests(minutes=60, sparse=True)
    assert (story.alerts, story.snapshot.runs[0].state) == ([], "ended")


def test_a_starved_job_that_then_hangs_has_one_alert_at_a_time():
    story = (
        Story(queue=1.0).trains(minutes=5).crawls(0.2, minutes=3, sparse=True, queue=0, loader_cores=1).rests(minutes=2)
    )
    assert story.alerts == [
        ("firing", "InputStarved", "slow_preprocessing"),
        ("resolved", "InputStarved", "slow_preprocessing"),
        ("firing", "TrainingStalled", "empty_queue"),
    ]


@pytest.mark.parametrize("jump_seconds", [-7200, 7200])
def test_a_clock_step_raises_nothing(jump_seconds):
    story = Story().trains(minutes=5)
    story.wall_offset += jump_seconds
    assert story.trains(minutes=45, sparse=True).alerts == []
    assert story.snapshot.runs[0].steps_per_second == pytest.approx(6)


def test_a_polling_hang_in_a_lone_thread_is_found_after_five_minutes():
    story = Story(gpu=None, rate=15, log_every=4, main_cores=0.055, compute_cores=0, loader_cores=0, background_cores=0)
    story.trains(minutes=1).mark().rests(minutes=6, sparse=True, main_cores=0.004, main_wait=Wait.TIMER)
    assert story.alerts == once("TrainingStalled", "deadlock")[:1]
    assert story.told[0].seconds <= 330
