"""OutOfMemorySoon, DiskFullSoon and CheckpointOverdue. The story's job has 7 GiB of memory and 100 GiB of disk left."""

import re

import pytest

from tests.support.story import GIB, MIB, Story, once


def test_a_leak_is_reported_with_the_time_left_and_resolves_when_it_stops():
    story = (
        Story().trains(minutes=5).mark().trains(minutes=25, sparse=True, leak=2 * MIB).trains(minutes=20, sparse=True)
    )
    assert story.alerts == once("OutOfMemorySoon")
    minutes_left = (7 * 1024 / 2 - story.told[0].seconds) / 60
    said = re.search(r"its memory limit in about (\d+) min", story.told[0].summary)
    assert int(said[1]) == pytest.approx(minutes_left, abs=1)


def test_a_leak_in_stairs_is_found():
    story = Story().trains(minutes=1)
    for _ in range(6):
        story.trains(seconds=3, leak=GIB / 3).trains(minutes=8, sparse=True)
    assert story.alerts == [("firing", "OutOfMemorySoon", "unknown")]


def test_warm_up_a_sawtooth_and_a_neighbours_growth_are_no_leak():
    filling = Story().rests(minutes=10, sparse=True, loader_cores=1, leak=10 * MIB).trains(minutes=10)
    flattening = Story().trains(seconds=30)
    for minute in range(12):
        flattening.trains(minutes=1, leak=40 * MIB / 2**minute)
    sawtooth = Story().trains(minutes=1)
    for _ in range(20):
        sawtooth.trains(minutes=1, tick_seconds=6, leak=80 * MIB).trains(seconds=3, leak=-1600 * MIB)
    neighbour = Story().trains(minutes=20, sparse=True, neighbour_leak=5 * MIB)
    assert [story.alerts for story in (filling, flattening, sawtooth, neighbour)] == [[]] * 4


def test_a_disk_that_fills_is_reported_until_space_is_freed():
    story = Story().trains(minutes=40, sparse=True, disk_fill=50 * MIB)
    assert story.alerts == [("firing", "DiskFullSoon", "disk_full")]
    assert story.told[0].seconds < 12 * 60  # it is full after 34 minutes
    assert story.trains(seconds=3, disk_fill=-40 * GIB).trains(minutes=1).alerts == once("DiskFullSoon", "disk_full")


def test_a_short_copy_onto_a_large_disk_raises_nothing():
    assert (
        Story()
        .trains(minutes=5)
        .trains(minutes=3, sparse=True, disk_fill=100 * MIB)
        .trains(minutes=20, sparse=True)
        .alerts
        == []
    )


@pytest.mark.parametrize(("name", "alerts"), [("model-{step}.pt", 1), ("model.pt", 0)])
def test_no_room_for_the_next_checkpoint_is_reported_unless_it_overwrites_the_last(name, alerts):
    story = Story(save_every=1200, save_bytes=150 * GIB, save_name=name).trains(minutes=20, sparse=True)
    assert story.alerts == [("firing", "DiskFullSoon", "disk_full")] * alerts


@pytest.mark.parametrize("name", ["model-{step}.pt", "last.ckpt"])
def test_a_run_that_stops_saving_is_overdue_until_it_saves(name):
    story = Story(save_every=600, save_name=name).trains(minutes=10).mark()
    story.trains(minutes=10, sparse=True, save_every=0).trains(minutes=2)
    assert story.alerts == once("CheckpointOverdue")
    assert 290 <= story.told[0].seconds <= 300
    assert "it saved every " in story.told[0].evidence


def test_a_pause_irregular_saves_and_saving_only_the_best_are_not_overdue():
    paused = Story(save_every=600).trains(minutes=10).trains(minutes=10, sparse=True, rate=0).trains(minutes=10)
    irregular = Story()
    for minutes in (1, 3, 2, 7, 40):
        irregular.trains(seconds=3, save_every=18).trains(minutes=minutes, sparse=minutes > 1)
    best = Story(log_every=600)
    for epoch in range(1, 20):
        best.trains(seconds=99, tags=(("val_loss", max(1 / epoch, epoch / 40)),), save_every=600 * (epoch <= 6))
    assert [story.alerts for story in (paused, irregular, best)] == [[]] * 3
