"""Jobs with several ranks, on one host or on many."""

import pytest

from tests.support.story import GIB, MIB, Story, once
from tfwatchd.core.frame import MainWait, Owner, Wait
from tfwatchd.core.snapshot import RunState

# As under NCCL: the GPU reads 100% at low power, and the main thread burns a core.
SPINS = {"gpu": 1.0, "power": 110, "main_cores": 1.0, "main_wait": Wait.RUNNING}
ASLEEP = {"gpu": 0.0, "power": 60, "main_cores": 0, "main_wait": Wait.LOCK}
MANY_HOSTS = (("owner", Owner(user="ada", group="node-1:29500")),)


def trained(**scene):
    return Story(**{"ranks": 4, **scene}).trains(minutes=3).mark()


def held_up(story, rank, minutes=3, **own):
    odd = {"gpu": 0.15, "power": 110, "main_cores": 0.05, "main_wait": Wait.LOCK, **own}
    return story.crawls(1 / 6, minutes, sparse=True, **{**SPINS, "power": 150}, odd=((rank, odd),))


@pytest.mark.parametrize(
    ("own", "cause"),
    [
        ({"loader_cores": 2.0}, "slow_preprocessing"),
        ({"faults": 200, "swap_in": 4 * MIB, "swapped": GIB}, "swapping"),
        ({"loader_wait": Wait.STORAGE, "disk_read": MIB}, "slow_storage"),
        ({}, "straggler"),
    ],
)
@pytest.mark.parametrize("rank", [0, 2])
def test_a_starved_rank_is_named_with_its_own_cause_while_the_other_gpus_rise(own, cause, rank):
    story = held_up(trained(loader_process=True), rank, **own).trains(minutes=1)
    assert story.alerts == once("InputStarved", cause)
    assert f"the other ranks wait for rank {rank}" in story.told[0].summary
    assert f"GPU {rank} fell from 95% to 15%" in story.told[0].evidence
    assert ("rank", str(rank)) in story.told[0].labels
    assert story.told[0].seconds <= 90


def test_a_starved_rank_is_found_with_no_log():
    story = held_up(trained(loader_process=True, logs=False), 3, loader_cores=2.0).trains(minutes=2)
    assert story.alerts == once("InputStarved", "slow_preprocessing")


def test_a_rank_that_computes_slowly_shows_by_its_power():
    story = (
        trained().crawls(0.4, 3, sparse=True, **{**SPINS, "power": 200}, odd=((1, {"power": 370}),)).trains(minutes=2)
    )
    assert story.alerts == once("TrainingSlow", "straggler")
    assert "rank 1" in story.told[0].summary


def test_a_throttled_rank_is_no_mere_straggler():
    hot = {"power": 330, "gpu_fields": (("sm_clock_hertz", 6e8), ("throttled", {"hardware_thermal": True}))}
    story = trained().crawls(0.4, 3, sparse=True, **{**SPINS, "power": 200}, odd=((2, hot),))
    assert story.alerts == once("TrainingSlow", "gpu_throttled")[:1]


def test_longer_sequences_on_every_rank_are_planned():
    assert trained().trains(minutes=10, sparse=True, rate=3).alerts == []


@pytest.mark.parametrize(
    ("own", "cause", "seconds"),
    [
        ({}, "collective_hang", 90),
        ({"loader_wait": Wait.STORAGE}, "storage_hang", 90),
        ({"main_wait": Wait.STOPPED}, "suspended", 45),
    ],
)
def test_a_hang_names_the_rank_that_does_not_spin(own, cause, seconds):
    story = trained().rests(minutes=3, sparse=True, **SPINS, odd=((3, ASLEEP | own),)).trains(minutes=2)
    assert story.alerts == once("TrainingStalled", cause)
    assert "wait for rank 3" in story.told[0].summary
    assert story.told[0].seconds <= seconds


def test_where_all_spin_no_rank_is_blamed():
    story = trained().rests(minutes=3, sparse=True, **SPINS)
    assert story.alerts == once("TrainingStalled", "collective_hang")[:1]
    assert "rank" not in dict(story.told[0].labels)


def test_gloo_ranks_sleep_and_the_one_that_waits_elsewhere_is_named():
    story = trained(gpu=None).rests(minutes=2, awaited=MainWait.LOCK, odd=((1, {"awaited": MainWait.OTHER}),))
    assert story.alerts == once("TrainingStalled", "collective_hang")[:1]
    assert ("rank", "1") in story.told[0].labels


def test_ranks_that_all_wait_for_their_loaders_are_in_no_collective():
    assert trained().rests(minutes=2).alerts == once("TrainingStalled", "deadlock")[:1]


@pytest.mark.parametrize(
    "work",
    [{"main_cores": 1.0}, {"loader_cores": 4.0}, {"gpu": 0.9, "power": 330, "main_cores": 0.3}, {"written": 50 * MIB}],
    ids=["tokenizes", "tokenizes in workers", "evaluates", "saves"],
)
@pytest.mark.parametrize("rank", [0, 1])
def test_while_one_rank_works_the_others_spin_is_no_hang(work, rank):
    assert (
        trained()
        .rests(minutes=20, sparse=True, **SPINS, odd=((rank, ASLEEP | work),))
        .trains(minutes=3, sparse=True)
        .alerts
        == []
    )


def test_a_slow_save_is_no_crawl_though_the_ranks_together_usually_write_more():
    saves = ASLEEP | {"main_cores": 0.02, "written": 3 * MIB}
    story = trained(written=MIB / 2).rests(minutes=3, sparse=True, **SPINS, written=0, odd=((0, saves),))
    assert story.trains(seconds=3, odd=((0, {"gpu": 0.6}),)).trains(minutes=2).alerts == []


@pytest.mark.parametrize("logs", [True, False])
def test_a_job_on_many_hosts_is_waiting_at_once_and_stalled_after_five_minutes(logs):
    story = trained(job_fields=MANY_HOSTS, logs=logs).rests(seconds=15, **SPINS)
    assert [(job.state, job.waits_for) for job in story.snapshot.jobs] == [(RunState.WAITING, "other hosts")]
    assert story.rests(minutes=4, sparse=True, **SPINS).alerts == []
    assert story.rests(minutes=2, **SPINS).alerts == once("TrainingStalled", "collective_hang")[:1]
    assert ("group", "node-1:29500") in story.told[0].labels


def test_a_host_whose_rank_works_is_not_waiting():
    story = trained(job_fields=MANY_HOSTS).rests(minutes=2, **SPINS, odd=((0, ASLEEP | {"main_cores": 1.0}),))
    assert story.snapshot.runs[0].state is RunState.RUNNING


def test_a_host_that_holds_the_cause_does_not_hold_off():
    stuck = ASLEEP | {"loader_wait": Wait.STORAGE}
    story = trained(job_fields=MANY_HOSTS).rests(seconds=90, **SPINS, odd=((2, stuck),))
    assert story.alerts == once("TrainingStalled", "storage_hang")[:1]


def test_a_slow_rank_on_another_host_is_said_to_be_there():
    story = trained(job_fields=MANY_HOSTS).crawls(0.4, 3, sparse=True, **{**SPINS, "power": 200})
    assert story.alerts == once("TrainingSlow", "straggler")[:1]
    assert story.told[0].summary.endswith("it waits for another host.")
