"""For each line of its input, "KIND WORKERS LOAD_SECONDS STEP_SECONDS", trains on that loader until the next line.

It says "ready" once it makes steps, and then the share of the time that it really waited for its batches.
"""

import itertools
import select
import sys
import time


def decode(seconds):
    time.sleep(float(seconds))
    return 1.0


def from_data_loader(seconds, workers):
    import torch

    class Samples(torch.utils.data.Dataset):
        def __len__(self):
            return 10**6

        def __getitem__(self, index):
            return decode(seconds * max(1, workers))

    return torch.utils.data.DataLoader(Samples(), num_workers=workers)


def from_tf_data(seconds, workers):
    import tensorflow as tf

    samples = tf.data.Dataset.range(10**6)
    return samples.map(lambda _: tf.numpy_function(decode, [seconds * max(1, workers)], tf.float64), workers or None)


def shuffled(seconds):
    while True:
        yield decode(seconds)


def get_batch(seconds):
    return decode(seconds)


def train(kind, workers, seconds, step_seconds):
    makers = {"DataLoader": from_data_loader, "tf.data": from_tf_data, "generator": lambda *_: shuffled(seconds)}
    batches, stepped = makers[kind](seconds, workers) if kind in makers else itertools.repeat(0), 0
    optional = iter(from_tf_data(seconds, workers)) if kind == "keras" else None
    for step, _ in enumerate(batches):
        if kind == "keras":  # as its fit does
            optional.get_next_as_optional()
        if kind == "get_batch":
            get_batch(seconds)
        if step == 4:
            print("ready", flush=True)
            began, stepped = time.monotonic(), 0
        started = time.monotonic()
        is_told = select.select([sys.stdin], [], [], step_seconds)[0]
        stepped += time.monotonic() - started
        if is_told:
            print(1 - stepped / (time.monotonic() - began), flush=True)
            return sys.stdin.readline()


while line := sys.stdin.readline().split():
    train(line[0], int(line[1]), *map(float, line[2:]))
