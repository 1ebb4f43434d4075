"""The demo's training job: plain TensorFlow that knows nothing of tfwatchd.

Arguments: a log directory, and a file whose word ("well", "starve" or "hang") decides how its loader behaves.
"""

import sys
import threading
import time
from pathlib import Path
from typing import Any

import tensorflow as tf

BATCH = 128
WIDTH = 256
HEAVY_SECONDS = 0.25


def main(logdir: str, switch: Path) -> None:
    def preprocess(batch: Any) -> Any:
        mode = switch.read_text()
        if mode == "starve":
            until = time.thread_time() + HEAVY_SECONDS
            while time.thread_time() < until:
                pass
        elif mode == "hang":
            threading.Event().wait()
        return batch

    data = tf.data.Dataset.from_tensors(tf.random.normal((BATCH, WIDTH))).repeat()
    data = data.map(lambda batch: tf.numpy_function(preprocess, [batch], tf.float32)).prefetch(2)
    layers = [tf.Variable(tf.random.normal((WIDTH, WIDTH), stddev=0.05)) for _ in range(8)]

    def train(batch: Any) -> Any:
        with tf.GradientTape() as tape:
            output = batch
            for weights in layers:
                output = tf.tanh(output @ weights)
            loss = tf.reduce_mean((output - batch) ** 2)
        for weights, gradient in zip(layers, tape.gradient(loss, layers), strict=True):
            weights.assign_sub(0.05 * gradient)
        return loss

    step_once = tf.function(train, autograph=False)
    with tf.summary.create_file_writer(logdir).as_default():
        for step, batch in enumerate(data):
            tf.summary.scalar("loss", step_once(batch), step=step)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
