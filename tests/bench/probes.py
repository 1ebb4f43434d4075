"""What each probe adds to a step, as a share of a 10 ms step.

The steps do next to nothing, so that noise hides no microseconds. Runs with and without a probe take turns.
"""

import atexit
import shutil
import statistics
import sys
import tempfile
import time
import warnings

from tfwatchd import probe

STEP_SECONDS, MAX_RATIO = 0.01, 0.005


def compare(name, steps, bare, probed, times=41):
    def step_seconds(train):
        began = time.perf_counter()
        train(steps)
        return (time.perf_counter() - began) / steps

    bare(steps), probed(steps)
    pairs = []
    for pair in range(times):
        seconds = {train: step_seconds(train) for train in ((bare, probed) if pair % 2 else (probed, bare))}
        pairs.append((seconds[bare], seconds[probed] - seconds[bare]))
    low, added, high = (sorted(added for _, added in pairs)[times * quarter // 4] for quarter in (1, 2, 3))
    print(
        f"{name:26} {added * 1e6:6.1f} us (quartiles {low * 1e6:.1f} to {high * 1e6:.1f}), "
        f"{added / STEP_SECONDS:.2%} of 10 ms; a bare step took {statistics.median(b for b, _ in pairs) * 1e6:.0f} us",
        flush=True,
    )
    return added / STEP_SECONDS < MAX_RATIO


def drain(loader):
    for _ in loader:
        pass


def loops(tf, logdir):
    for name, steps, loader in (("watch", 20000, range), ("watch, tf.data", 500, tf.data.Dataset.range)):
        yield compare(
            name, steps, lambda n, f=loader: drain(f(n)), lambda n, f=loader: drain(probe.watch(f(n), logdir))
        )


def fits(tf, logdir):
    model = tf.keras.Sequential([tf.keras.Input((1,)), tf.keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    steps, callback = 150, probe.KerasCallback(logdir)
    dataset = tf.data.Dataset.from_tensors((tf.ones((2, 1)), tf.ones((2, 1)))).repeat().prefetch(2)

    def fit(data, *callbacks):
        return lambda n: model.fit(data, steps_per_epoch=n, callbacks=list(callbacks), shuffle=False, verbose=0)

    yield compare("KerasCallback", steps, fit(dataset), fit(dataset, callback))
    watched = callback.watch(dataset)
    yield compare("KerasCallback with watch", steps, fit(dataset), fit(watched, callback))
    model.compile("sgd", "mse", steps_per_execution=10)
    # Long epochs, since the start of each has a cost of its own.
    yield compare("the same, 10 an execution", 3000, fit(dataset), fit(watched, callback), times=13)


def sessions(tf, logdir):
    def session(*hooks):
        with tf.Graph().as_default():
            queue = tf.FIFOQueue(10, tf.float32, ())
            with tf.control_dependencies([queue.enqueue(1.0)]):
                batch = queue.dequeue()
            with tf.control_dependencies([batch]):
                train = tf.assign_add(tf.train.get_or_create_global_step(), 1)
            made = tf.train.MonitoredSession(hooks=hooks)
        return lambda steps: drain(made.run(train) for _ in range(steps))

    yield compare("SessionHook", 400, session(), session(probe.SessionHook(logdir)))


def main():
    import tensorflow as tf

    warnings.simplefilter("ignore")
    logdir = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, logdir)  # after the probes' last beat
    eager = [*loops(tf, logdir), *fits(tf, logdir)] if tf.executing_eagerly() else []
    return [*eager, *sessions(tf.compat.v1, logdir)]


if __name__ == "__main__":
    sys.exit(not all(main()))  # by itself, it also runs with TensorFlow 1.15
