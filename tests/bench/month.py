"""A month of frames, in which one job follows another and some go wrong."""

import gc
import itertools
import random
import sys
import time

from tests.bench.measure import verdict
from tests.support.story import MIB, Story
from tfwatchd.store import codec

DAYS = 30


def life(story, chance, number):
    story.restarts(0, f"/runs/trial-{number}").trains(minutes=chance.choice([3, 20, 200]))
    story.rests(minutes=chance.choice([0, 2])).trains(minutes=2)
    story.crawls(0.15, minutes=chance.choice([0, 3]), queue=0, faults=250, swap_in=48 * MIB, swapped=900 * MIB)
    story.trains(minutes=2).exits(chance.choice([0, 256]))


def main():
    story, chance, numbers, days, alerts = Story(queue=1.0, save_every=3000), random.Random(0), itertools.count(), [], 0
    for day in range(1, DAYS + 1):
        began, start = time.process_time(), story.now
        while story.now < day * 86400:
            life(story, chance, next(numbers))
        alerts, story.told = alerts + len(story.told), []
        # Measured at the same point of a life each day.
        story.restarts(0, f"/runs/day-{day}").trains(minutes=130)
        gc.collect()
        days.append(
            (
                len(codec.encode(story.state)),
                sys.getallocatedblocks(),
                (time.process_time() - began) / (story.now - start),
            )
        )
    print(f"{story.now / 3:,.0f} frames, {next(numbers)} jobs, {alerts} alerts and resolutions")
    for name, column in zip(
        ("the state's size", "objects in memory", "CPU a frame"), zip(*days, strict=True), strict=True
    ):
        yield verdict(
            f"{name}, the last week to the first", sum(column[-7:]) / sum(column[:7]), 1.25 if "CPU" in name else 1.02
        )
