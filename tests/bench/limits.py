"""Each input at a usual size and at ten times that, and a flood of events beside another run's alerts."""

import contextlib
import itertools
import statistics
import sys
import threading
import time

from tensorboard.compat.proto.event_pb2 import Event

from tests.bench import measure
from tests.bench.measure import MIB, verdict
from tests.support.logs import Diverging
from tests.support.records import append, record, scalars
from tests.support.rig import REPOSITORY, get

SETTINGS = "interval = 1\ngroup_seconds = 0\n[thresholds]\nnot_finite_seconds = 1\n"
FAMILY = """
import os, sys, time
log = open(sys.argv[1], "ab")
for _ in range(int(sys.argv[2]) - 1):
    if not os.fork():
        break
while True:
    time.sleep(0.5)
"""
FLOOD = """
import sys, time
from tests.support.records import scalars
with open(sys.argv[1], "ab", buffering=0) as file:
    began, tenth = time.monotonic(), b"".join(scalars(step, loss=1.0) for step in range(5000))
    for count in range(10**6):
        file.write(tenth)
        time.sleep(max(0, began + count / 10 - time.monotonic()))
"""


def each_second(rig, action):
    stopped = threading.Event()

    def repeat():
        for step in itertools.takewhile(lambda _: not stopped.wait(1), itertools.count(1)):
            action(step)

    (thread := threading.Thread(target=repeat)).start()
    rig.on_close(lambda: (stopped.set(), thread.join()))


def log(rig, folders, tags=("loss",)):
    def write(step):
        data = b"".join(scalars(step, **{tag: 1.0}) for tag in tags)
        for folder in folders:
            # Under a second name, or the daemon would now and then take this process for the writer.
            append(rig.logs / folder, data, name="draft")
            with contextlib.suppress(FileExistsError):
                (rig.logs / folder / "events.out.tfevents.1.a").hardlink_to(rig.logs / folder / "draft")

    each_second(rig, write)


def record_kib(rig, size):
    values = [
        {"tag": "loss", "simple_value": 1},
        {"tag": "image", "image": {"encoded_image_string": b"x" * (size << 10)}},
    ]
    events = (Event(wall_time=time.time(), step=step, summary={"value": values}) for step in itertools.count())
    each_second(rig, lambda _: append(rig.logs / "run", record(next(events).SerializeToString())))


def families(rig, jobs, processes):
    for number in range(jobs):
        path = append(rig.logs / str(number), scalars(1, time.time() + 30, loss=1.0))
        rig.spawn("family", [sys.executable, "-S", "-c", FAMILY, path, str(processes)])


INPUTS = {
    "KiB in a record with a scalar": (1000, record_kib),
    "tags": (25, lambda rig, size: log(rig, ["run"], [f"loss/{n}" for n in range(size)])),
    "live runs": (100, lambda rig, size: log(rig, list(map(str, range(size))))),
    "folders deep, 50 runs": (2, lambda rig, size: log(rig, [f"{n}{'/d' * (size - 1)}" for n in range(50)])),
    "characters in 50 tags": (
        40,
        lambda rig, size: log(rig, ["run"], [f"{n}/loss".rjust(size, "x") for n in range(50)]),
    ),
    "processes in a job": (20, lambda rig, size: families(rig, 1, size)),
    "jobs": (8, lambda rig, size: families(rig, size, 1)),
    "requests a second": (
        5,
        lambda rig, size: each_second(rig, lambda _: [get(f"{rig.url}/metrics") for _ in range(size)]),
    ),
}


def sizes(name, usual, load):
    with measure.rig() as idle, measure.rig() as small, measure.rig() as large:
        for rig in (idle, small, large):
            rig.start_daemon(SETTINGS)
        load(small, usual)
        load(large, 10 * usual)
        time.sleep(10)
        none, one, ten = measure.footprints({rig.daemon.pid: rig.url for rig in (idle, small, large)}, 15)
    print(f"{name}: none {none}; {usual} {one}; {10 * usual} {ten}")
    # Below these, what is added is noise.
    yield verdict("added CPU, ten to one", (ten[0] - none[0]) / max(one[0] - none[0], 0.001), 12)
    yield verdict("added memory, ten to one", (ten[1] - none[1]) / max(one[1] - none[1], MIB), 12)


def alert_seconds(rig, run):
    for count in range(1, 20, 2):
        began = time.monotonic()
        run.diverges()
        rig.wait_for_alerts(count)
        yield time.monotonic() - began
        run.diverges(False)
        rig.wait_for_alerts(count + 1)
        time.sleep(count / 20)  # to meet the ticks at every phase


def flood():
    seconds = []
    for flooded in (False, True):
        with measure.rig() as rig:
            if flooded:
                rig.spawn("flood", [sys.executable, "-c", FLOOD, append(rig.logs / "flood")], cwd=REPOSITORY)
            run = Diverging(rig)
            rig.start_daemon(SETTINGS)
            rig.watch(3)
            seconds.append(statistics.fmean(alert_seconds(rig, run)))
            assert (rig.metric("tfwatchd_events_read_total") > 500_000) == flooded
    print(f"a NaN is reported after {seconds[0]:.2f} s, and beside 50,000 events a second after {seconds[1]:.2f} s")
    yield verdict("added delay, in ticks", seconds[1] - seconds[0], 0.5)


def main():
    for name, (usual, load) in INPUTS.items():
        yield from sizes(name, usual, load)
    yield from flood()
