import pytest

from tests.support.story import MIB, Story
from tfwatchd.core.frame import Wait
from tfwatchd.core.missing import Missing

SLEEPY = {"gpu": None, "main_cores": 0.002, "compute_cores": 0, "loader_cores": 0, "background_cores": 0.0002}


def fired_and_resolved(cause):
    return [("firing", "TrainingStalled", cause), ("resolved", "TrainingStalled", cause)]


@pytest.mark.parametrize(
    "scene",
    [
        pytest.param({}, id="gpu"),
        pytest.param({"gpu": None}, id="no gpu"),
        pytest.param({"gpu": Missing("MIG")}, id="no utilization"),
        pytest.param({"flush_every": 120}, id="buffered"),
        pytest.param({"log_every": 6 * 1200}, id="in its first long epoch"),
        pytest.param({"background_cores": 0.04}, id="chatty tracker"),
        pytest.param(SLEEPY | {"main_wait": Wait.TIMER}, id="mostly asleep when well"),
    ],
)
def test_a_hang_is_reported_once_within_45_seconds_and_resolved(scene):
    story = Story(**scene).trains(minutes=5).mark().rests(minutes=20).trains(minutes=3)

    assert story.alerts == fired_and_resolved("deadlock")
    assert 30 <= story.told[0].seconds <= 45
    assert story.told[0].incident.id == story.told[1].incident.id


def test_records_flushed_during_the_hang_neither_delay_nor_resolve_it():
    story = Story(flush_every=70).trains(minutes=5).mark().rests(seconds=15).flushes().rests(minutes=2).flushes()
    assert story.alerts == [("firing", "TrainingStalled", "deadlock")]
    assert story.told[0].seconds <= 45


def test_a_main_thread_that_polls_hard_is_still_a_hang():
    story = Story().trains(minutes=5).mark().rests(minutes=5, main_cores=0.01, main_wait=Wait.TIMER)
    assert story.alerts == [("firing", "TrainingStalled", "deadlock")]
    assert story.told[0].seconds <= 100


def test_a_job_with_a_queue_hangs_on_it_even_if_it_last_read_full():
    story = Story(queue=1.0).trains(minutes=5).rests(minutes=2).trains(minutes=1)
    assert story.alerts == fired_and_resolved("empty_queue")
    assert "last read 100% full" in story.told[0].evidence


def test_a_queue_is_not_blamed_for_a_main_thread_that_sleeps():
    story = Story(queue=1.0).trains(minutes=5).rests(minutes=2, main_wait=Wait.TIMER)
    assert story.alerts == [("firing", "TrainingStalled", "deadlock")]


@pytest.mark.parametrize("how", [{"main_wait": Wait.STOPPED}, {"frozen": True}])
def test_a_stopped_or_frozen_job_is_suspended(how):
    story = Story(queue=1.0).trains(minutes=5).rests(minutes=2, background_cores=0, **how).trains(minutes=1)
    assert story.alerts == fired_and_resolved("suspended")


def test_threads_that_cannot_be_read_give_no_cause():
    story = Story().trains(minutes=5).rests(minutes=2, main_wait=Wait.UNKNOWN)
    assert story.alerts == [("firing", "TrainingStalled", "unknown")]


def test_a_thread_stuck_on_storage_is_no_deadlock():
    story = Story().trains(minutes=5).rests(minutes=2, loader_wait=Wait.STORAGE)
    assert story.alerts == [("firing", "TrainingStalled", "unknown")]
    assert "waiting for storage in 100% of looks" in story.told[0].evidence


@pytest.mark.parametrize(
    "work",
    [
        pytest.param({"gpu": 0.9, "main_cores": 0.2}, id="evaluation"),
        pytest.param({"main_cores": 1}, id="metrics or compilation on one core"),
        pytest.param({"loader_cores": 1, "read": 80 * MIB}, id="shuffle buffer filling"),
        pytest.param({"main_cores": 0.02, "written": 20 * MIB}, id="checkpoint"),
        pytest.param({"main_wait": Wait.STORAGE, "written_back": 20 * MIB}, id="fsync"),
        pytest.param({"main_wait": Wait.TRACED}, id="debugger"),
        pytest.param({"closed": True}, id="training is over and the process stays"),
    ],
)
def test_ten_minutes_of_silence_with_a_reason_is_no_stall(work):
    assert Story().trains(minutes=5).rests(minutes=10, **work).trains(minutes=5).alerts == []


@pytest.mark.parametrize(
    "log", [{"flush_every": 120}, {"log_every": 6 * 1200}, {"log_every": 6 * 1200, "flush_every": 5}]
)
@pytest.mark.parametrize("job", [{}, SLEEPY | {"main_wait": Wait.TIMER}], ids=["busy", "sleepy"])
def test_a_buffered_or_sparse_log_is_no_stall(log, job):
    assert Story(**log, **job).trains(minutes=240).alerts == []


def test_a_job_that_sleeps_a_minute_between_steps_is_no_stall():
    story = Story(**SLEEPY, main_wait=Wait.TIMER, rate=1 / 3, log_every=1)
    for _ in range(10):
        story.trains(seconds=3).rests(seconds=57)
    assert story.alerts == []


def test_a_rest_that_ended_by_itself_is_not_reported_again():
    story = Story()
    for _ in range(4):
        story.trains(minutes=3).rests(minutes=1)
    assert story.alerts == fired_and_resolved("deadlock")


def test_work_that_never_ends_meets_a_ceiling():
    story = Story().trains(minutes=5).mark().trains(minutes=40, rate=0).trains(minutes=1)
    assert story.alerts == fired_and_resolved("unknown")
    assert story.told[0].seconds == 1800


def test_silence_proves_nothing_about_a_job_that_is_out_of_sight():
    story = Story(linked=False).trains(minutes=5)
    assert story.snapshot.runs[0].state == "running"
    story.rests(minutes=60)
    assert (story.alerts, story.snapshot.runs[0].state) == ([], "ended")


def test_a_starved_job_that_then_hangs_has_one_alert_at_a_time():
    story = Story(queue=1.0).trains(minutes=5).crawls(0.2, minutes=3, queue=0, loader_cores=1).rests(minutes=2)
    assert story.alerts == [
        ("firing", "InputStarved", "slow_preprocessing"),
        ("resolved", "InputStarved", "slow_preprocessing"),
        ("firing", "TrainingStalled", "empty_queue"),
    ]


@pytest.mark.parametrize("jump_seconds", [-7200, 7200])
def test_a_clock_step_raises_nothing(jump_seconds):
    story = Story().trains(minutes=5)
    story.wall_offset += jump_seconds
    assert story.trains(minutes=45).alerts == []
    assert story.snapshot.runs[0].steps_per_second == pytest.approx(6)
