import math
import signal

import pytest

from tests.support.story import MIB, RUN, Story, once
from tfwatchd.core.frame import Wait
from tfwatchd.core.frame.missing import UNREAD, Missing
from tfwatchd.sources.gpus import readings


@pytest.mark.parametrize(
    ("wait_status", "words"),
    [(1 << 8, "exited with status 1"), (signal.SIGSEGV | 0x80, "was killed by SIGSEGV"), (137 << 8, "status 137")],
)
def test_a_crash_is_reported_at_once_and_held_for_a_quarter_of_an_hour(wait_status, words):
    story = Story().trains(minutes=2).mark().exits(wait_status).rests(minutes=30, sparse=True)
    assert story.alerts == once("TrainingDied", "crashed")
    assert [told.seconds for told in story.told] == [3, 903]
    assert words in story.told[0].evidence
    assert story.snapshot.runs[0].state == "died"


@pytest.mark.parametrize(
    ("wait_status", "state"),
    [
        (0, "finished"),
        (signal.SIGINT, "ended"),
        (signal.SIGTERM, "ended"),
        (130 << 8, "ended"),
        (Missing("old"), "ended"),
    ],
)
def test_a_finish_a_requested_stop_and_an_unknown_end_are_no_alert(wait_status, state):
    story = Story().trains(minutes=2).exits(wait_status).rests(minutes=60, sparse=True)
    assert (story.alerts, story.snapshot.runs[0].state) == ([], state)
    assert isinstance(story.snapshot.runs[0].steps_per_second, Missing)


@pytest.mark.parametrize(("minutes", "gpu", "alerts"), [(0.1, None, 1), (8, None, 0), (3.5, 0.95, 1)])
def test_a_crash_long_after_the_log_was_closed_counts_only_while_it_holds_a_gpu(minutes, gpu, alerts):
    story = Story(gpu=gpu).trains(minutes=2).rests(minutes=minutes, closed=True).exits(1 << 8)
    assert len(story.alerts) == alerts


@pytest.mark.parametrize("wait_status", [signal.SIGKILL, 137 << 8, Missing("an old kernel")])
def test_an_oom_kill_is_told_by_the_kernels_count(wait_status):
    story = Story().trains(minutes=2).oom_kills().exits(wait_status)
    assert story.alerts == [("firing", "TrainingDied", "oom_kill")]


def test_an_oom_kill_of_a_worker_is_the_jobs():
    story = Story().trains(minutes=2).oom_kills().loses_a_worker(signal.SIGKILL).rests(seconds=3).exits(1 << 8)
    assert story.alerts == [("firing", "TrainingDied", "oom_kill")]


def test_another_programs_oom_kill_is_not_blamed():
    assert Story().trains(minutes=2).oom_kills().exits(1 << 8).alerts == [("firing", "TrainingDied", "crashed")]
    assert Story().trains(minutes=2).oom_kills().exits(0).alerts == []
    story = Story().trains(minutes=2).oom_kills().trains(minutes=1).exits(signal.SIGKILL)
    assert story.alerts == [("firing", "TrainingDied", "crashed")]


@pytest.mark.parametrize(
    ("scene", "worker_status", "cause"),
    [
        ({"shm_free": 40 * MIB}, signal.SIGBUS, "shm_full"),
        ({}, signal.SIGBUS, "worker_died"),
        ({"shm_free": 40 * MIB}, signal.SIGSEGV, "worker_died"),
        ({}, signal.SIGTERM, "crashed"),
    ],
)
def test_a_worker_that_went_first_is_named(scene, worker_status, cause):
    story = Story(**scene).trains(minutes=2).loses_a_worker(worker_status).exits(1 << 8)
    assert story.alerts == [("firing", "TrainingDied", cause)]


def test_a_crash_on_a_full_disk_is_named():
    story = Story().trains(minutes=2).trains(seconds=3, disk_fill=1 << 40).exits(1 << 8)
    assert story.alerts == [("firing", "TrainingDied", "disk_full")]


def test_a_divergence_names_the_last_checkpoint_from_before_it():
    story = Story(save_every=60).trains(seconds=123).trains(minutes=1, loss=math.nan)
    assert f"Resume from {RUN}/model-720.pt" in story.told[0].remedy


@pytest.mark.parametrize(
    ("how", "cause"), [({"deleted": True}, "unknown"), ({"rate": 0, "disk_fill": 1 << 40}, "disk_full")]
)
def test_a_job_that_works_on_with_a_dead_log_is_blindness_and_no_stall(how, cause):
    story = Story().trains(minutes=1).mark().trains(minutes=60, sparse=True, **how)
    assert story.alerts == [("firing", "WatcherBlind", cause)]
    assert (story.told[0].run, story.told[0].seconds) == (RUN, 30)


def test_a_log_that_dies_for_no_visible_reason_is_told_by_the_jobs_unchanged_rhythm():
    assert Story().trains(minutes=5).trains(minutes=60, sparse=True, rate=0).trains(minutes=1).alerts == once(
        "WatcherBlind"
    )


def test_the_last_flush_of_a_dead_job_does_not_bring_it_back():
    story = Story(flush_every=50).trains(minutes=2).exits(1 << 8).flushes().rests(minutes=1)
    assert story.alerts == [("firing", "TrainingDied", "crashed")]


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_loss_that_stays_not_finite_is_reported_with_its_first_step(value):
    story = Story().trains(minutes=2).mark().trains(minutes=2, loss=value).trains(minutes=1)
    assert story.alerts == once("LossNotFinite")
    assert story.told[0].seconds <= 21
    assert "before step 726" in story.told[0].remedy


def test_the_gradient_norm_alone_shows_a_divergence():
    story = Story(tags=(("train/grad_norm", 1.0),)).trains(minutes=2)
    story.trains(minutes=2, loss=0.0, tags=(("train/grad_norm", math.nan),))
    assert story.alerts == [("firing", "LossNotFinite", "unknown")]


def test_overflow_steps_and_a_loss_that_is_nan_by_design_raise_nothing():
    story = Story(rate=1 / 3, log_every=1, tags=(("grad_norm", 1.0), ("unused_head_loss", math.nan)))
    story.trains(seconds=36, tags=(("grad_norm", math.inf),)).trains(minutes=2).trains(seconds=6, loss=math.nan)
    assert story.trains(minutes=2).alerts == []


def test_a_loss_that_was_never_finite_is_reported_if_it_is_the_only_one():
    assert Story(loss=math.nan).trains(minutes=1).alerts == [("firing", "LossNotFinite", "unknown")]


def test_a_restart_is_not_blamed_for_its_predecessors_nan():
    story = Story().trains(minutes=1).trains(minutes=1, loss=math.nan).exits(0).rests(minutes=1)
    story.restarts(step=0).rests(minutes=2, main_cores=1).trains(minutes=1)
    assert story.alerts == once("LossNotFinite")


def test_a_lost_gpu_is_reported_with_the_run_that_was_on_it_until_it_answers():
    lost = (("fault", "it has fallen off the bus"), ("answered", False), ("processes", UNREAD))
    story = Story().trains(minutes=1).trains(minutes=60, sparse=True, gpu=UNREAD, gpu_fields=lost).trains(minutes=1)
    assert story.alerts == once("GpuFault")
    assert (story.told[0].run, story.told[0].labels) == (RUN, (("gpu", "0"), ("uuid", "GPU-a")))


@pytest.mark.parametrize(
    ("xid", "alerts"),
    [(xid, once("GpuFault")) for xid in (46, 48, 62, 79, 110, 136, 143, 155, 156, 158)]
    + [(xid, []) for xid in (13, 31, 43, 94, 109, 145)],
)
def test_only_a_fatal_xid_is_a_fault(xid, alerts):
    story = Story().trains(minutes=1).trains(seconds=3, gpu_fields=(("errors", (readings.error(xid),)),))
    assert story.trains(minutes=20, sparse=True).alerts == alerts


def test_new_uncorrected_ecc_errors_are_a_fault_and_old_ones_are_not():
    story = Story(gpu_fields=(("uncorrected_ecc_errors_total", 4),)).trains(minutes=2)
    assert story.alerts == []
    story.trains(minutes=20, sparse=True, gpu_fields=(("uncorrected_ecc_errors_total", 6),))
    assert story.alerts == once("GpuFault")
    assert "2 new uncorrected ECC errors" in story.told[0].evidence


@pytest.mark.parametrize("source", ["logs", "processes", "nvml"])
def test_a_source_that_stops_answering_is_blindness_and_no_verdict_on_the_job(source):
    story = Story().trains(minutes=5).trains(seconds=15, down=(source,)).trains(minutes=1)
    assert story.alerts == []
    story.trains(minutes=45, sparse=True, down=(source,)).trains(minutes=2)
    assert story.alerts == once("WatcherBlind")
    assert story.told[0].labels == (("source", source),)


def test_a_mount_that_hangs_is_one_alert_whichever_source_meets_it_first():
    story = Story().trains(minutes=5).trains(seconds=9, down=("checkpoints",))
    story.trains(minutes=2, down=("checkpoints", "logs", "discovery"))
    story.trains(seconds=9, down=("discovery",)).trains(minutes=2)
    assert story.alerts == once("WatcherBlind")
    assert story.told[0].labels == (("source", "logs"),)


@pytest.mark.parametrize("before", [("checkpoints",), ("checkpoints", "logs")])
def test_the_logs_neither_resolve_nor_hide_for_good_the_loss_of_the_checkpoints(before):
    story = Story().trains(minutes=5).trains(minutes=1, down=before)
    story.trains(minutes=1, down=("checkpoints", "logs")).trains(minutes=1, down=("checkpoints",))
    assert [told.labels for told in story.told].count((("source", "checkpoints"),)) == 1


def test_a_source_that_never_worked_is_no_loss():
    assert Story(gpu=None).trains(minutes=5).alerts == []


def test_an_open_stall_outlasts_our_own_blindness():
    story = Story().trains(minutes=5).rests(minutes=1).rests(seconds=21, down=("processes",)).rests(minutes=1)
    assert story.alerts == [("firing", "TrainingStalled", "deadlock")]


def test_a_hang_is_seen_while_the_log_mount_hangs_too():
    story = Story().trains(minutes=5).rests(minutes=2, down=("logs",), main_wait=Wait.STORAGE)
    assert sorted(alert for _, alert, _ in story.alerts) == ["TrainingStalled", "WatcherBlind"]
