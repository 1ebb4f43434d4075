"""One worker of TensorFlow's MultiWorkerMirroredStrategy, as TF_CONFIG says. Only the first logs."""

import itertools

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


writer = tf.summary.create_file_writer(steps.logdir) if harness.rank() == 0 else tf.summary.create_noop_writer()
with writer.as_default():
    for step in itertools.count():
        harness.load(None)
        steps.compute()
        with steps.gpu.busy(effort=0.12):
            loss = float(train())
        if step % steps.log_every == 0:
            tf.summary.scalar("loss", loss, step=step)
