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
SCENE = {"queue": 1.0, "save_every": 3000}


def life(story, chance, number):
    story.restarts(0, f"/runs/trial-{number}").trains(minutes=chance.choice([3, 20, 200]))
    story.rests(minutes=chance.choice([0, 2])).trains(minutes=2)
    story.crawls(0.15, minutes=chance.choice([0, 3]), queue=0, faults=250, swap_in=48 * MIB, swapped=900 * MIB)
    story.trains(minutes=2).exits(chance.choice([0, 256]))


def cpu_to_a_new_engines(story, path):
    """They take turns, since the machine's speed drifts."""
    seconds = {each.restarts(0, path): 0 for each in (story, Story(**SCENE))}
    for _ in range(26):
        for each in seconds:
            began = time.process_time()
            each.trains(minutes=5)
            seconds[each] += time.process_time() - began
    old, new = seconds.values()
    return old / new


def main():
    story, chance, numbers, days, alerts = Story(**SCENE), random.Random(0), itertools.count(), [], 0
    for day in range(1, DAYS + 1):
        while story.now < day * 86400:
            life(story, chance, next(numbers))
        alerts, story.told = alerts + len(story.told), []
        # Measured at the same point of a life each day.
        cpu_ratio = cpu_to_a_new_engines(story, f"/runs/day-{day}")
        gc.collect()
        days.append((len(codec.encode(story.state)), sys.getallocatedblocks(), cpu_ratio))
    print(f"{story.now / 3:,.0f} frames, {next(numbers)} jobs, {alerts} alerts and resolutions")
    names = "the state's size", "objects in memory", "CPU a frame"
    for name, column, most in zip(names, zip(*days, strict=True), (1.02, 1.02, 1.1), strict=True):
        yield verdict(f"{name}, the last week to the first", sum(column[-7:]) / sum(column[:7]), most)
