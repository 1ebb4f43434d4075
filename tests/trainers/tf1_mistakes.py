"""Mistakes that public reports describe, on TensorFlow 1.15 and Python 3.7. `case` says which."""

import os
import threading
import time

import harness
import numpy as np
import tensorflow.compat.v1 as tf

steps = harness.Steps()
config = tf.ConfigProto(inter_op_parallelism_threads=2, intra_op_parallelism_threads=1)
sessions = []  # a fork drops what only another thread refers to, and hangs as it closes that


def reader_without_runners():
    _, content = tf.WholeFileReader().read(tf.train.string_input_producer([__file__]))
    with tf.Session(config=config) as session:
        tf.summary.FileWriter(steps.logdir, session.graph).flush()
        session.run(content)


def empty_records():
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    os.nice(19)  # it would take a whole core from the other scenarios
    open("empty.tfrecord", "w").close()
    _, record = tf.TFRecordReader().read(tf.train.string_input_producer(["empty.tfrecord"]))
    with tf.control_dependencies([tf.train.shuffle_batch([record], 4, 200, 100)]):
        step = tf.train.get_or_create_global_step().assign_add(1)
    with tf.train.Supervisor(logdir=steps.logdir).managed_session(config=config) as session:
        session.run(step)


def fork_with_a_lock_held():
    """Keras forks new workers for each epoch, and logs only at its end."""
    lock = threading.Lock()

    class Batches(tf.keras.utils.Sequence):
        def __len__(self):
            return harness.plan()["epoch_steps"]

        def __getitem__(self, _):
            with lock:
                return np.ones((2, 4)), np.ones((2, 1))

    def hold():
        while harness.plan().get("step") != "lock":
            time.sleep(1)
        lock.acquire()

    threading.Thread(target=hold, daemon=True).start()
    sessions.append(tf.Session(config=config))
    tf.keras.backend.set_session(sessions[0])
    model = tf.keras.Sequential([tf.keras.layers.Dense(1, input_shape=(4,))])
    model.compile("sgd", "mse")
    step = tf.keras.callbacks.LambdaCallback(on_batch_end=lambda batch, logs: (harness.burn(0.004), steps.compute()))
    board = tf.keras.callbacks.TensorBoard(steps.logdir, profile_batch=0)
    model.fit_generator(Batches(), epochs=9, verbose=2, callbacks=[board, step], workers=3, use_multiprocessing=True)


globals()[harness.plan()["case"]]()
