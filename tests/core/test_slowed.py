import pytest

from tests.support.story import GIB, MIB, QUEUE, Story, once
from tfwatchd.core.frame import Neighbour, Wait
from tfwatchd.core.frame.missing import Missing

SWAPS = {"faults": 250, "swap_in": 48 * MIB, "swapped": 3.1 * GIB, "loader_wait": Wait.STORAGE, "disk_read": 48 * MIB}


def starve(scene, share=1 / 6, **how):
    return (
        Story(**scene)
        .trains(minutes=10)
        .mark()
        .crawls(share, minutes=10, sparse=True, **how)
        .trains(minutes=5, sparse=True)
    )


def test_a_swapping_job_gets_one_alert_with_its_swap_its_queue_and_its_gpu():
    story = starve({"queue": 1.0}, queue=0, **SWAPS)

    assert story.alerts == once("InputStarved", "swapping")
    fired = story.told[0]
    assert fired.seconds <= 60
    assert fired.summary == "/runs/resnet is waiting for input because it is swapping."
    for figure in (
        "down from 6.0 to 1.0 steps/s",
        f"the queue {QUEUE} is 0% full",
        "GPU 0 fell from 95% to 16%",
        "250 major page faults/s and reads 48 MiB/s back from swap (3.1 GiB is in swap, memory limit 8.0 GiB)",
    ):
        assert figure in fired.evidence


def test_swapping_is_named_while_the_queue_still_reads_full():
    assert starve({"queue": 1.0}, **SWAPS).alerts == once("InputStarved", "swapping")


@pytest.mark.parametrize(
    "look_alike",
    [
        pytest.param({"swapped": 3 * GIB}, id="occupied but quiet swap"),
        pytest.param({"swapped": 3 * GIB, "faults": 250}, id="mapped files"),
        pytest.param({"swapped": 3 * GIB, "swap_in": 48 * MIB}, id="a neighbour swaps"),
        pytest.param({"faults": 250, "swap_in": 48 * MIB, "swapped": Missing("hidden")}, id="no reading"),
    ],
)
def test_swap_is_not_blamed_without_the_jobs_own_evidence(look_alike):
    assert starve({}, **look_alike).alerts == once("InputStarved", "unknown")


def test_swapping_that_costs_no_speed_is_no_alert():
    assert Story().trains(minutes=5).trains(minutes=10, sparse=True, **SWAPS).alerts == []


@pytest.mark.parametrize("reading", [{"disk_read": 2 * MIB}, {"read": 2 * MIB}], ids=["disk", "network mount"])
def test_loaders_that_wait_for_storage_are_named(reading):
    story = starve({}, loader_wait=Wait.STORAGE, **reading)
    assert story.alerts == once("InputStarved", "slow_storage")
    assert "reading 2.0 MiB/s" in story.told[0].evidence


def test_storage_is_not_blamed_for_what_the_job_writes():
    story = starve({}, loader_wait=Wait.STORAGE, read=MIB, written=50 * MIB)
    assert story.alerts == once("InputStarved", "unknown")


@pytest.mark.parametrize(
    "scene",
    [
        pytest.param({}, id="gpu"),
        pytest.param({"gpu": None}, id="no gpu"),
        pytest.param({"flush_every": 120}, id="buffered"),
        pytest.param({"gpu": None, "log_every": 60, "flush_every": 10}, id="no gpu, an epoch at a time"),
        pytest.param({"log_every": 6 * 3600}, id="in its first long epoch"),
    ],
)
def test_loaders_that_are_flat_out_are_named_within_90_seconds(scene):
    story = starve(scene, loader_cores=1)
    assert story.alerts == once("InputStarved", "slow_preprocessing")
    assert story.told[0].seconds <= 90


def test_a_data_set_that_is_read_again_after_eviction_thrashes_the_cache():
    story = starve({}, loader_wait=Wait.STORAGE, disk_read=20 * MIB, refaults=18 * MIB)
    assert story.alerts == once("InputStarved", "cache_thrash")
    assert "90% of which was in the cache before, memory limit 8.0 GiB" in story.told[0].evidence


def test_a_quota_is_named_and_a_little_throttling_is_not():
    story = starve({}, loader_cores=1, throttled=0.9, run_queue_cores=3, neighbour_cores=5)
    assert story.alerts == once("InputStarved", "cpu_quota")
    assert "throttled in 90% of periods, with a quota of 2 cores" in story.told[0].evidence
    assert starve({}, loader_cores=1, throttled=0.1).alerts == once("InputStarved", "slow_preprocessing")


@pytest.mark.parametrize(("gpu", "alert"), [(0.95, "InputStarved"), (None, "TrainingSlow")])
def test_a_noisy_neighbour_is_named(gpu, alert):
    story = starve({"gpu": gpu}, 0.4, neighbour_cores=7, run_queue_cores=3, neighbours=(Neighbour(77, "ffmpeg", 6.5),))
    assert story.alerts == once(alert, "cpu_contention")
    assert "ffmpeg (pid 77, 6.5 cores)" in story.told[0].evidence


def test_a_busy_neighbour_that_takes_nothing_from_the_job_is_not_blamed():
    assert starve({}, loader_cores=1, neighbour_cores=6).alerts == once("InputStarved", "slow_preprocessing")


@pytest.mark.parametrize(
    ("how", "cause"), [({}, "slow_preprocessing"), ({"worker_cpus": 1, "run_queue_cores": 7}, "cpu_affinity")]
)
@pytest.mark.parametrize("gpu", [0.2, None])
def test_loaders_that_never_rest_are_starvation_from_the_first_step(gpu, how, cause):
    story = Story(gpu=gpu, loader_process=True, loader_cores=1, main_cores=0.05, compute_cores=0, **how)
    assert story.trains(minutes=10, sparse=True).alerts == [("firing", "InputStarved", cause)]
    assert story.told[0].seconds <= 90


@pytest.mark.parametrize("scene", [{"gpu": 0.1, "loader_cores": 0.3}, {"gpu": 0.9, "loader_cores": 1}])
def test_loaders_that_rest_or_keep_the_gpu_busy_are_no_starvation(scene):
    assert Story(loader_process=True, **scene).trains(minutes=10, sparse=True).alerts == []


def test_throttling_that_creeps_in_is_not_taken_for_the_new_normal():
    story = Story().trains(minutes=5)
    for percent in range(99, 39, -1):
        hot = (("sm_clock_hertz", 14e6 * percent), ("throttled", {"software_thermal": True}))
        story.trains(seconds=21, rate=0.06 * percent, gpu_fields=hot)
    assert story.trains(minutes=2).alerts == once("TrainingSlow", "gpu_throttled")
    assert "software_thermal" in story.told[0].evidence


def test_a_power_cap_is_not_blamed_for_a_planned_change_of_pace():
    story = Story(gpu_fields=(("throttled", {"power_cap": True}),))
    assert story.trains(minutes=5).trains(minutes=10, sparse=True, rate=3).alerts == []


@pytest.mark.parametrize(
    "tags",
    [
        (("data_time", 0.8), ("time", 1.0)),
        (("train/data_time", 0.8),),
        (("time_metrics/data_loading(%)", 80),),
    ],
)
def test_a_measured_wait_is_starvation_from_the_first_step(tags):
    story = Story(rate=1, log_every=1, gpu=0.2, main_cores=0.05, compute_cores=0.1, tags=tags).trains(minutes=5)
    assert story.alerts == [("firing", "InputStarved", "unknown")]
    assert "80% of each step is spent waiting for data" in story.told[0].evidence
    assert story.snapshot.runs[0].input_wait_ratio == pytest.approx(0.8)


def test_a_queue_that_is_empty_from_the_first_step_is_starvation_until_it_fills():
    story = Story(gpu=None, queue=0, loader_cores=1).trains(minutes=5).trains(minutes=2, queue=0.9)
    assert story.alerts == once("InputStarved", "slow_preprocessing")


def test_a_drained_queue_is_reported_for_a_run_whose_job_is_out_of_sight_but_not_blamed_on_this_host():
    story = starve({"linked": False, "queue": 1.0}, queue=0, **SWAPS)
    assert story.alerts == once("InputStarved", "unknown")


@pytest.mark.parametrize(
    "scene",
    [
        pytest.param({"tags": (("input_producer/fraction_of_32_full", 0),), "gpu": None}, id="file names"),
        pytest.param(
            {"queue": 1, "gpu": None, "tags": (("shuffle_batch/fraction_over_9_of_5_full", 0),)}, id="upstream"
        ),
        pytest.param({"queue": 0}, id="low queue beside a busy gpu"),
        pytest.param({"gpu": 0.05}, id="small model"),
        pytest.param({"gpu": None, "tags": (("data_time", 40), ("time", 0.2))}, id="mixed units"),
    ],
)
def test_what_only_looks_like_starvation_raises_nothing(scene):
    assert Story(**scene).trains(minutes=30, sparse=True).alerts == []


def test_a_slowdown_with_a_full_queue_is_slow_and_not_starved():
    story = starve({"queue": 1.0}, main_cores=1)
    assert story.alerts == once("TrainingSlow", "unknown")
    assert "down from 6.0 to 1.0 steps/s" in story.told[0].evidence


def test_a_loop_that_sleeps_is_slow_and_not_starved():
    assert starve({"gpu": None}, main_wait=Wait.TIMER).alerts == once("TrainingSlow", "unknown")


@pytest.mark.parametrize("gpu", [0.95, None, Missing("MIG")])
def test_a_planned_change_of_pace_becomes_the_new_baseline(gpu):
    story = (
        Story(gpu=gpu).trains(minutes=10).trains(minutes=10, sparse=True, rate=2.7, main_cores=0.14, loader_cores=0.09)
    )
    assert story.alerts == []
    assert story.snapshot.runs[0].usual_steps_per_second == pytest.approx(2.7)


def test_a_fault_never_becomes_the_baseline():
    story = Story().trains(minutes=5).crawls(0.2, minutes=180, sparse=True, loader_cores=1)
    assert story.alerts == [("firing", "InputStarved", "slow_preprocessing")]
    assert story.snapshot.runs[0].usual_steps_per_second == pytest.approx(6)


@pytest.mark.parametrize(("train_seconds", "pause_seconds"), [(3, 24), (9, 24), (21, 60), (300, 300)])
def test_regular_evaluations_are_no_slowdown(train_seconds, pause_seconds):
    story = Story()
    is_long = train_seconds >= 120
    for _ in range(5 if is_long else 12):
        story.trains(seconds=train_seconds).trains(seconds=pause_seconds, sparse=is_long, rate=0)
    assert story.alerts == []


def test_an_evaluation_does_not_end_a_starvation():
    story = Story().trains(minutes=5)
    for _ in range(4):
        story.crawls(0.2, minutes=3, sparse=True, loader_cores=1).trains(minutes=2, rate=0)
    assert story.alerts == [("firing", "InputStarved", "slow_preprocessing")]


def test_a_job_that_crawls_behind_a_buffered_log_stays_starved_and_is_no_stall():
    story = Story(gpu=None, flush_every=10).trains(minutes=5).crawls(0.02, minutes=15)
    assert story.alerts == [("firing", "InputStarved", "unknown")]


def test_an_evaluation_that_logs_its_batches_may_use_the_gpu_lightly():
    assert (
        Story().trains(minutes=5).crawls(0.2, minutes=5, sparse=True, loss_tag="val/loss").trains(minutes=2).alerts
        == []
    )


def test_a_short_dip_raises_nothing():
    assert (
        Story(queue=1.0).trains(minutes=5).crawls(0.1, seconds=24, queue=0).trains(minutes=5, sparse=True).alerts == []
    )


def test_a_resumed_run_is_not_judged_by_its_predecessor():
    story = Story(queue=1.0).trains(minutes=5).crawls(0.2, minutes=2, queue=0).exits(0).rests(minutes=1)
    story.restarts(step=600).rests(minutes=2, main_cores=1).trains(minutes=10, sparse=True, rate=1)
    assert story.alerts == once("InputStarved", "unknown")
    assert story.snapshot.runs[0].step == 1200


def test_an_evaluation_on_the_cpu_is_no_starvation_though_the_loaders_did_most_of_the_work():
    story = Story(gpu=None, loader_process=True, main_cores=0.06, compute_cores=0, loader_cores=0.15).trains(minutes=2)
    assert story.rests(minutes=5, sparse=True, main_cores=0.085).trains(minutes=2).alerts == []


def test_other_work_in_the_main_thread_is_no_starvation_while_the_threads_that_train_never_wake():
    story = Story(gpu=None, main_cores=0.06, compute_cores=0.13, loader_cores=0.01).trains(minutes=2)
    assert story.rests(minutes=5, sparse=True, main_cores=0.085).trains(minutes=2).alerts == []


@pytest.mark.parametrize(("queued", "cause"), [(1.2, "slow_preprocessing"), (7, "cpu_affinity")])
def test_pinning_is_blamed_for_a_fall_only_if_free_cpus_would_undo_most_of_it(queued, cause):
    story = starve({"loader_process": True}, 0.1, loader_cores=1, worker_cpus=1, run_queue_cores=queued)
    assert story.alerts == once("InputStarved", cause)
