"""TF2: a custom loop over tf.data, logged with tf.summary. It writes no queue summaries."""

import os
import sys
import traceback

import harness
import tensorflow as tf

steps = harness.Steps()
data = tf.data.Dataset.from_tensors(tf.ones((32, 64))).repeat()
data = data.map(lambda batch: tf.numpy_function(harness.load, [batch], tf.float32)).prefetch(2)
weights = tf.Variable(tf.random.normal((64, 64)))


@tf.function(autograph=False)
def train(batch):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(batch @ weights - batch))
    weights.assign_sub(0.001 * tape.gradient(loss, weights))
    return loss


# TensorFlow can sit idle for ten seconds on its way out, which the tests' short windows would take for a stall.
batches = iter(data)
sys.excepthook = lambda *error: (
    traceback.print_exception(*error),
    os._exit(130 if error[0] is KeyboardInterrupt else 1),
)
with tf.summary.create_file_writer(steps.logdir).as_default():
    for step, batch in enumerate(batches):
        loss = train(batch)
        if step % steps.log_every == 0:
            tf.summary.scalar("loss", steps.loss(loss), step=step)
        if not steps.compute():
            break
    tf.summary.flush()
os._exit(0)
