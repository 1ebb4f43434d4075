"""Reading large logs, beside TensorFlow's reader, TensorBoard's Rust server and cat. All are in the page cache."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import threading
import time

import tensorboard_data_server
from tensorboard.compat.proto.event_pb2 import Event
from tqdm import tqdm

from tests.bench import measure
from tests.bench.measure import verdict
from tests.formats.test_wandb import history, run_file
from tests.support.records import append, record, scalars
from tests.support.rig import TFWATCHD, free_port, get

EVENTS, LOG_BYTES, TRIES = 2_000_000, 2 * 10**9, 3
TIMES_AS_FAST = 2
MEMORY_STEPS = 10_000, 100_000
TAGS = ["loss", "accuracy", "learning_rate", "grad_norm", "data_time"]
ITERATE = """
import collections, sys, tensorflow as tf, time
began, counts, last = time.perf_counter(), collections.Counter(), {}
for event in tf.compat.v1.train.summary_iterator(sys.argv[1]):
    for value in event.summary.value:
        counts[value.tag] += 1
        last[value.tag] = value.simple_value
print(sum(counts.values()), time.perf_counter() - began)
"""


def of_scalars(events):
    for step in range(1, events // len(TAGS) + 1):
        yield b"".join(scalars(step, 1.7e9 + step / 10, **{tag: 1 / step}) for tag in TAGS)


def of_pictures(size_bytes):
    """Each step has a scalar, ten histograms of 1 KiB and four images of 100 KiB."""
    histograms = [{"tag": f"layer{n}", "histo": {"bucket": range(60), "bucket_limit": range(60)}} for n in range(10)]
    images = [{"tag": f"image{n}", "image": {"encoded_image_string": os.urandom(100 << 10)}} for n in range(4)]
    for step in range(1, size_bytes // 420_000):
        values = [{"tag": "loss", "simple_value": 1 / step}, *histograms, *images]
        events = (Event(wall_time=1.7e9 + step, step=step, summary={"value": [each]}) for each in values)
        yield b"".join(record(each.SerializeToString()) for each in events)


def write(folder, pieces):
    with open(path := append(folder), "wb") as file:
        file.writelines(pieces)
        os.fsync(file.fileno())
    return path


def best(*command, **options):
    return min(measure.command(*command, **options) for _ in range(TRIES))


def inspect_scalars(path):
    commands = (TFWATCHD, "inspect", path, "--json"), (sys.executable, "-c", ITERATE, path)
    # In turns, so that other load on the machine falls on both.
    tries = [[measure.command(*each) for each in commands] for _ in range(TRIES)]
    ours = min(each for each, _ in tries)
    theirs = min((each for _, each in tries), key=lambda each: float(each.output.split()[1]))
    count, loop_seconds = map(float, theirs.output.split())
    assert count == sum(tag["count"] for tag in json.loads(ours.output)["runs"][0]["scalars"].values()) == EVENTS
    print(f"{EVENTS:,} scalars: inspect {ours}; summary_iterator {theirs}, of which its loop {loop_seconds:.2f} s")
    print(f"  inspect, with its start, is {loop_seconds / ours.seconds:.2f} times as fast")
    yield verdict("time, to the peer's loop alone", ours.seconds / loop_seconds, 1 / TIMES_AS_FAST)
    yield verdict("memory, to the peer's", ours.peak_bytes / theirs.peak_bytes, 0.1)


def texts(steps):
    """By a file's name, its pieces."""
    rows = [(step, step / 10, 1 / step) for step in range(1, steps + 1)]
    bars = [f"\r{tqdm.format_meter(step, steps, at, ncols=80, postfix=f'loss={loss:.3g}')}" for step, at, loss in rows]
    yield "slurm-1.out", map(str.encode, bars)
    yield "a-json.log", (b'{"log":%s}\n' % json.dumps(each).encode() for each in bars)
    yield "metrics.csv", [b"step,elapsed,loss\n", *(b"%d,%f,%f\n" % row for row in rows)]
    yield "log.jsonl", (b'{"step": %d, "elapsed": %f, "loss": %f}\n' % row for row in rows)
    state = {"log_history": [{"step": step, "loss": loss} for step, _, loss in rows]}
    yield "trainer_state.json", [json.dumps(state, indent=2).encode()]
    yield "run-a.wandb", [run_file(*(history(_step=n, _timestamp=1.7e9 + at, loss=loss) for n, at, loss in rows))]
    yield "events.out.tfevents.1", (scalars(step, 1.7e9 + at, loss=loss) for step, at, loss in rows)


def inspect_memory(folder):
    for files in zip(*map(texts, MEMORY_STEPS), strict=True):
        costs = []
        for steps, (name, pieces) in zip(MEMORY_STEPS, files, strict=True):
            path = append(folder / str(steps), *pieces, name=name)
            costs.append(cost := measure.command(TFWATCHD, "inspect", path, "--json"))
            assert json.loads(cost.output)["runs"][0]["last_step"] == steps
            print(f"{name} with {steps:,} steps in {os.path.getsize(path) / measure.MIB:.1f} MiB: inspect {cost}")
        yield verdict("memory, to that for a tenth of the size", costs[1].peak_bytes / costs[0].peak_bytes, 1.1)


def inspect_pictures(path):
    ours, theirs = best(TFWATCHD, "inspect", path, "--json"), best("cat", path, output=subprocess.DEVNULL)
    print(f"2 GB of images and histograms: inspect {ours}; cat {theirs}")
    yield verdict("time, to the peer's", ours.seconds / theirs.seconds, 2)


@contextlib.contextmanager
def live(path, first_step):
    stopped = threading.Event()

    def log():
        with open(path, "ab", buffering=0) as file:
            for step in range(first_step, 2 * first_step):
                file.write(scalars(step, loss=1.0))
                if stopped.wait(0.1):
                    return

    (thread := threading.Thread(target=log)).start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


def until(rig, command, is_done):
    began, process = time.perf_counter(), rig.spawn("timed", command)
    while not is_done():
        assert process.poll() is None, rig.output("timed")
        time.sleep(0.01)
    seconds = time.perf_counter() - began
    process.kill()
    process.wait()
    return seconds


def start(rig, name, path):
    folder, port, first_step = os.path.dirname(path), free_port(), 10**9

    def shows_the_step():
        with contextlib.suppress(OSError):
            lines = get(f"http://127.0.0.1:{port}/metrics").splitlines()
            return any(
                float(each.split()[-1]) >= first_step for each in lines if each.startswith(b"tfwatchd_run_step{")
            )

    daemon = [TFWATCHD, "run", folder, "--listen", f"127.0.0.1:{port}"]
    peer = [tensorboard_data_server.server_binary(), "--logdir", folder, "--host", "127.0.0.1", "--port", "0", "-v"]
    with live(path, first_step):
        ours = statistics.median(until(rig, daemon, shows_the_step) for _ in range(TRIES))
        theirs = until(rig, peer, lambda: "Finished load cycle" in rig.output("timed"))
    print(f"from its start to the step of a live log with 2 GB of {name}: tfwatchd {ours:.2f} s; Rust {theirs:.2f} s")
    yield verdict("time, to the peer's", ours / theirs, 0.25)


def main():
    with measure.rig() as rig:
        small = write(rig.logs / "small", of_scalars(EVENTS))
        yield from inspect_scalars(small)
        yield from inspect_memory(rig.folder / "sizes")
        with open(small, "rb") as file:
            large = write(rig.logs / "large", [data := file.read()] * (LOG_BYTES // len(data) + 1))
        yield from start(rig, "scalars", large)
        os.unlink(large)
        pictures = write(rig.logs / "pictures", of_pictures(LOG_BYTES))
        yield from inspect_pictures(pictures)
        yield from start(rig, "images and histograms", pictures)
