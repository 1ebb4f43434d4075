"""Trainers with a planted wait or hang: `planted.py KIND FOLDER`. Runs on Python 3.7, beside a copy of the probe.

Each case logs to FOLDER/CASE. What the trainer itself saw goes to FOLDER/seen.json.
"""

import json
import logging
import os
import sys
import threading
import time
import warnings

import probe

KIND, FOLDER = sys.argv[1:]
STEPS, WORK_SECONDS = 40, 0.03
LOADS = {"fed": 0.005, "starved": 0.075}
seen = {"warnings": []}

probe.log._BEAT_SECONDS = 0.3
probe.tf1._POLL_SECONDS = 0.15
probe.tf1._WARM_UP_SECONDS = 0.1


class Warnings(logging.Handler):
    def emit(self, record):
        seen["warnings"].append(record.getMessage())


logging.getLogger("tfwatchd.probe").addHandler(Warnings())


def logdir(case):
    return os.path.join(FOLDER, case)


def wait_until_logged(case, text, times=1):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        for name in os.listdir(logdir(case)) if os.path.isdir(logdir(case)) else ():
            with open(os.path.join(logdir(case), name), "rb") as file:
                if file.read().count(text.encode()) >= times:
                    return
        time.sleep(0.05)


class Clock:
    """The true wait, from outside the probe: a step waits from the last one's end until its batch is there."""

    def __init__(self, load_seconds):
        self.load_seconds, self.loaded, self.worked = load_seconds, [], []

    def load(self, value):
        time.sleep(self.load_seconds)
        self.loaded.append(time.monotonic())
        return value

    def work(self, value):
        began = time.monotonic()
        time.sleep(WORK_SECONDS)
        self.worked.append((began, time.monotonic()))
        return value

    def steps(self):
        """Each step's wait and length. The first is None: it also compiles."""
        ends = [end for _, end in self.worked]
        loaded = self.loaded[-len(ends) :]
        return [None] + [(max(0, ready - last), end - last) for ready, last, end in zip(loaded[1:], ends, ends[1:])]


def loop(case, loader):
    steps, last = [], time.monotonic()
    for _ in probe.watch(loader, logdir(case)):
        got = time.monotonic()
        time.sleep(WORK_SECONDS)
        steps.append((got - last, time.monotonic() - last))
        last = time.monotonic()
    seen[case] = steps


def torch_loaders():
    import torch

    for case, seconds in LOADS.items():
        loader = torch.utils.data.DataLoader(range(STEPS), num_workers=1, collate_fn=Clock(seconds).load)
        loop(f"torch_{case}", loader)
    watched = probe.watch(loader, logdir("attributes"))
    assert (len(watched), watched.sampler, watched.dataset) == (STEPS, loader.sampler, loader.dataset)
    assert isinstance(watched, torch.utils.data.DataLoader)


def keras_fits():
    import keras
    import numpy as np
    import tensorflow as tf

    warnings.simplefilter("ignore")
    tf.config.threading.set_inter_op_parallelism_threads(8)
    rows = tf.data.Dataset.from_tensors((np.ones((2, 1), "f"), np.zeros((2, 1), "f")))

    def through(function, x):
        return tf.ensure_shape(tf.numpy_function(function, [x], tf.float32), x.shape)

    def data(clock):
        return rows.repeat(STEPS).map(lambda x, y: (through(clock.load, x), y))

    def model(clock=None, **options):
        class Model(keras.Sequential):
            def train_step(self, batch):
                return super().train_step((through(clock.work, batch[0]), *batch[1:]) if clock else batch)

        made = Model([keras.Input((1,)), keras.layers.Dense(1)])
        made.compile("sgd", "mse", jit_compile=False, **options)
        return made

    ways = {"keras": ({}, {}), "grouped": ({"steps_per_execution": 3}, {}), "weighted": ({}, {"class_weight": {0: 1}})}
    for case, seconds in LOADS.items():
        loop(f"eager_{case}", data(Clock(seconds)))
        for way, (compile_options, fit_options) in ways.items():
            clock, callback = Clock(seconds), probe.KerasCallback(logdir(f"{way}_{case}"))
            dataset = data(clock)
            watched = callback.watch(dataset)
            assert (watched.cardinality(), watched.element_spec) == (STEPS, dataset.element_spec)
            model(clock, **compile_options).fit(watched, callbacks=[callback], verbose=0, **fit_options)
            seen[f"{way}_{case}"] = clock.steps()
    assert isinstance(callback, keras.callbacks.Callback) and isinstance(callback, probe.KerasCallback)
    assert callback.watch(rows.repeat()).cardinality() == tf.data.INFINITE_CARDINALITY

    unknown_length, resumed = rows.repeat(5).filter(lambda x, y: True), model()
    resumed.optimizer.iterations.assign(100)
    callbacks = [probe.KerasCallback(logdir("unwrapped")), probe.KerasCallback(None)]
    resumed.fit(unknown_length, epochs=2, validation_data=rows, callbacks=callbacks, verbose=0)

    resumed.fit(probe.watch(unknown_length, logdir("plain")), epochs=2, verbose=0)
    resumed.fit(probe.watch((batch for batch in rows.repeat(5)), logdir("plain")), verbose=0)
    seen["iterations"] = int(resumed.optimizer.iterations)
    assert tf.function(lambda batches: next(batches)[0])(iter(probe.watch(rows, logdir("plain")))).shape == (2, 1)

    def blocked(x):
        wait_until_logged("blocked", "input_wait_seconds", times=4)
        return x

    def fail(*_):
        raise KeyboardInterrupt

    callback = probe.KerasCallback(logdir("blocked"))
    dataset = callback.watch(rows.map(lambda x, y: (through(blocked, x), y)))
    callbacks = [callback, keras.callbacks.LambdaCallback(on_test_begin=fail)]
    try:
        resumed.fit(dataset, validation_data=rows, callbacks=callbacks, verbose=0)
    except KeyboardInterrupt:
        wait_until_logged("blocked", "phase/evaluation\x15\0\0\0\0")


def sessions():
    import tensorflow.compat.v1 as tf

    tf.disable_eager_execution()
    config = tf.ConfigProto(inter_op_parallelism_threads=8)

    def through(function, x):
        return tf.reshape(tf.py_func(function, [x], tf.float32), x.shape)

    def train_on(batch, clock):
        with tf.control_dependencies([through(clock.work, batch)]):
            return tf.assign_add(tf.train.get_or_create_global_step(), 1)

    class OtherHook(tf.train.SessionRunHook):
        def before_run(self, context):
            return tf.train.SessionRunArgs(None, options=tf.RunOptions(timeout_in_ms=60000))

    for case, seconds in LOADS.items():
        for way in ("queues", "iterator"):
            with tf.Graph().as_default():
                clock = Clock(seconds)
                if way == "queues":
                    batch = tf.train.batch([through(clock.load, tf.ones([]))], 1, capacity=4)
                else:
                    dataset = tf.data.Dataset.from_tensors(1.0).repeat().map(lambda x, c=clock: through(c.load, x))
                    batch = tf.data.make_one_shot_iterator(dataset.prefetch(4)).get_next()
                tf.FIFOQueue(1, tf.float32, name="unused").dequeue()
                train, options = train_on(batch, clock), tf.RunOptions()
                hooks = [probe.SessionHook(logdir(f"{way}_{case}")), OtherHook(), probe.SessionHook(None, "x", [])]
                with tf.train.MonitoredSession(tf.train.ChiefSessionCreator(config=config), hooks) as session:
                    for _ in range(STEPS):
                        session.run(train, options=options)
                    session.run(batch, {batch: [1.0] if way == "queues" else 1.0})
                    del clock.loaded[STEPS:]
                    wait_until_logged(f"{way}_{case}", "step_21")
                del clock.loaded[STEPS:]
                seen[f"{way}_{case}"] = clock.steps()
                assert (options.trace_level, options.timeout_in_ms) == (0, 60000)

    with tf.Graph().as_default():
        # After many fast steps only some are timed, and a wait must bring back the rest.
        clock = Clock(0)
        dataset = tf.data.Dataset.from_tensors(1.0).repeat().map(lambda x: through(clock.load, x))
        batch = tf.data.make_one_shot_iterator(dataset).get_next()
        with tf.train.MonitoredSession(hooks=[probe.SessionHook(logdir("turns"), trace_seconds=0)]) as session:
            for step in range(340):
                clock.load_seconds = 0.03 if step >= 300 else 0
                session.run(batch)

    def hang(case, start):
        """Records go through a shuffle queue to a batch queue. The first one's runner is the trouble."""
        with tf.Graph().as_default():
            records, left, rescued = tf.RandomShuffleQueue(10, 2, tf.float32, (), name="records"), [3], []

            def read(x):
                left[0] -= 1
                if left[0] < 0:
                    raise StopIteration if case == "ran_out" else ValueError("a bad record")
                return x

            def rescue():
                wait_until_logged(case, "empty_queue/", times=2)
                rescued.append(True)
                while rescued:
                    session.run(refill)

            refill = records.enqueue(1.0)
            source = through(lambda x: wait_until_logged(case, "empty_queue/", 2) or x, tf.ones([]))
            record = source if case == "slow" else through(read, tf.ones([]))
            runner = tf.train.QueueRunner(records, [records.enqueue(record)], close_op=tf.no_op())
            tf.train.add_queue_runner(runner)
            batch = tf.train.batch([records.dequeue()], 4, capacity=4)
            with tf.Session(config=config) as session:
                run = probe.SessionHook(logdir(case), hang_seconds=0.5).watch(session)
                tf.get_collection("queue_runners")[1].create_threads(session, daemon=True, start=True)
                runner.create_threads(session, daemon=True, start=start)
                threading.Thread(target=rescue, daemon=True).start()
                run(batch)
                wait_until_logged(case, "empty_queue/records\x15\0\0\0\0")
            for thread in threading.enumerate():
                if not thread.name.startswith(("tfwatchd", "Main")):
                    thread.join(10)

    for case in ("never_started", "died", "ran_out", "slow"):
        hang(case, start=case != "never_started")

    with tf.Graph().as_default():
        old = tf.raw_ops.FIFOQueue(component_types=[tf.float32], capacity=4, name="old")
        fill = tf.raw_ops.QueueEnqueue(handle=old, components=[1.0])
        tf.PaddingFIFOQueue(2, [tf.float32], [[None]], name="padding")
        tf.PriorityQueue(2, [tf.float32], [[]], name="priority")
        tf.FIFOQueue(-1, tf.float32, name="unbounded")
        with tf.train.MonitoredSession(hooks=[probe.SessionHook(logdir("kinds"))]) as session:
            session.run(fill)
            wait_until_logged("kinds", "old/queue_fill", times=5)

    if hasattr(tf, "estimator"):

        def model(features, mode):
            return tf.estimator.EstimatorSpec(mode, loss=tf.ones([]), train_op=train_on(features, Clock(0)))

        estimator, hook = tf.estimator.Estimator(model, logdir("model")), probe.SessionHook(logdir("estimator"))
        for _ in range(2):
            estimator.train(lambda: tf.data.Dataset.from_tensors(1.0).repeat(5), hooks=[hook])


{"torch": torch_loaders, "keras": keras_fits, "sessions": sessions}[KIND]()
with open(os.path.join(FOLDER, "seen.json"), "w") as file:
    json.dump(seen, file)
