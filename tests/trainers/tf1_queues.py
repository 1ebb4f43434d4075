"""TF1 graph mode: queue runners feed tf.train.batch, and a FileWriter logs the merged summaries."""

import itertools

import harness
import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_eager_execution()
steps = harness.Steps()

record = tf.py_func(lambda: harness.load(np.ones((8, 64), "f")), [], tf.float32)
record.set_shape((8, 64))
batch = tf.train.batch([record], batch_size=8, capacity=64, enqueue_many=True)
weights = tf.get_variable("weights", (64, 64))
loss = tf.reduce_mean(tf.square(tf.matmul(batch, weights) - batch))
tf.summary.scalar("loss", loss)
train = tf.train.GradientDescentOptimizer(0.01).minimize(loss)
summaries = tf.summary.merge_all()

# A blocked py_func must not take the only thread that the graph has.
with tf.Session(config=tf.ConfigProto(inter_op_parallelism_threads=4)) as session:
    writer = tf.summary.FileWriter(steps.logdir, session.graph)
    session.run(tf.global_variables_initializer())
    coordinator = tf.train.Coordinator()
    runners = tf.train.start_queue_runners(session, coordinator, start=harness.plan().get("runners", True))
    run = session.run
    if harness.plan().get("probe"):
        from tfwatchd.probe import SessionHook

        run = SessionHook(steps.logdir, hang_seconds=2).watch(session)
    for step in itertools.count():
        _, summary = run([train, summaries])
        if step % steps.log_every == 0:
            writer.add_summary(summary, step)
        if not steps.compute():
            break
    coordinator.request_stop()
    coordinator.join(runners)
    writer.close()
