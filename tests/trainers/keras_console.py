"""Keras `fit` with no callback that logs: its bar is all there is. `epochs` and `epoch_steps` are its lengths."""

import harness
import keras
import numpy as np
import tensorflow as tf


class Compute(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        harness.load(None)
        self.model.stop_training = not steps.compute()
        if np.isnan(steps.loss(1)):
            self.model.set_weights([each * np.nan for each in self.model.get_weights()])

    def on_test_batch_end(self, batch, logs=None):
        steps.evaluate()


tf.config.threading.set_intra_op_parallelism_threads(1)
tf.config.threading.set_inter_op_parallelism_threads(1)
plan, steps = harness.plan(), harness.Steps()
rows = np.random.default_rng(0).normal(size=(2 * plan.get("epoch_steps", 300), 16))
model = keras.Sequential([keras.Input((16,)), keras.layers.Dense(16)])
model.compile("sgd", "mse")
model.fit(
    rows, rows, batch_size=2, epochs=plan.get("epochs", 1000), validation_data=(rows[:60],) * 2, callbacks=[Compute()]
)
