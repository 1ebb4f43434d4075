"""One worker of TensorFlow's MultiWorkerMirroredStrategy, as TF_CONFIG says. Only the first logs."""

import ctypes
import itertools
import os
import threading

import harness
import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
steps = harness.Steps(gpu=harness.rank())
with strategy.scope():
    weights = tf.Variable(tf.ones((64, 64)))


@tf.function(autograph=False)
def train():
    def replica():
        return tf.distribute.get_replica_context().all_reduce("mean", tf.reduce_mean(weights @ weights))

    return strategy.run(replica)


def poll():
    """As NCCL's proxy thread does."""
    sched_yield = ctypes.CDLL(None).sched_yield
    while waits.wait():
        sched_yield()


waits = threading.Event()
if "NVML_STAND_IN" in os.environ:
    threading.Thread(target=poll, daemon=True).start()
writer = tf.summary.create_file_writer(steps.logdir) if harness.rank() == 0 else tf.summary.create_noop_writer()
with writer.as_default():
    for step in itertools.count():
        harness.load(None)
        steps.compute()
        with steps.gpu.busy(harness.SPIN_EFFORT):
            waits.set()
            loss = float(train())
            waits.clear()
        if step % steps.log_every == 0:
            tf.summary.scalar("loss", loss, step=step)
