"""Profiles of TensorFlow 2 and PyTorch with planted faults, and the waits that the loop itself timed."""

import json
import sys
import time
from pathlib import Path

STEPS = 6


def tensorflow(folder):
    import tensorflow as tf

    def load():
        while True:
            time.sleep(0.06)
            yield 1.0

    @tf.function
    def slow_op(x):
        with tf.name_scope("head"):
            return tf.linalg.inv(tf.tanh(square + x) + 40 * tf.eye(500), name="planted")

    @tf.function
    def transpose(x):
        return tf.transpose(images, [0, 3, 1, 2], name="to_nchw")

    @tf.function
    def starved(x):
        return tf.tanh(square + x) @ square

    square, images = tf.Variable(tf.random.normal([500, 500])), tf.Variable(tf.ones([8, 256, 256, 32]))
    quick = tf.data.Dataset.from_tensors(1.0).repeat()
    slow = tf.data.Dataset.from_generator(load, output_signature=tf.TensorSpec(()))
    for train, data in ((slow_op, quick), (transpose, quick), (starved, slow)):
        batches, times = iter(data), []
        train(next(batches))
        with tf.profiler.experimental.Profile(str(folder / train.__name__)):
            for step in range(STEPS):
                with tf.profiler.experimental.Trace("train", step_num=step, _r=1):
                    time.sleep(0.5 * (step == 0))  # warming up
                    began, batch, got = time.perf_counter(), next(batches), time.perf_counter()
                    train(batch)
                    times.append((got - began, time.perf_counter() - began))
        (folder / f"{train.__name__}.seen").write_text(json.dumps(times))


def pytorch(folder):
    import torch

    class Slow(torch.utils.data.Dataset):
        def __len__(self):
            return STEPS

        def __getitem__(self, index):
            time.sleep(0.05)
            return torch.randn(500, 500)

    batches, times = iter(torch.utils.data.DataLoader(Slow())), []
    schedule = torch.profiler.schedule(wait=0, warmup=1, active=STEPS - 1, repeat=1)
    with torch.profiler.profile(schedule=schedule, profile_memory=True) as profile:
        for _ in range(STEPS):
            began, batch, got = time.perf_counter(), next(batches), time.perf_counter()
            with torch.profiler.record_function("head"):
                torch.tanh(batch[0] @ batch[0])
            times.append((got - began, time.perf_counter() - began))
            profile.step()
    profile.export_chrome_trace(str(folder / "pytorch.json"))
    micros = {each.key: each.self_cpu_time_total / (STEPS - 1) for each in profile.key_averages()}
    (folder / "pytorch.seen").write_text(json.dumps({"times": times, "micros": micros}))


if __name__ == "__main__":
    pytorch(Path(sys.argv[1]))
    tensorflow(Path(sys.argv[1]))
