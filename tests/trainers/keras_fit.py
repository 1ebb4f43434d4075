"""Keras `fit` with the stock TensorBoard callback, which logs once an epoch: `log_every` is the epoch's length."""

import harness
import keras
import tensorflow as tf

steps = harness.Steps()


class Compute(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        self.model.stop_training = not steps.compute()


def prepare(batch):
    return tf.ensure_shape(tf.numpy_function(harness.load, [batch], tf.float32), batch.shape), batch


batches = tf.data.Dataset.from_tensors(tf.ones((32, 64)))
model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(64)])
model.compile("sgd", "mse")
model.fit(
    batches.repeat().map(prepare).prefetch(2),
    validation_data=batches.map(lambda batch: (batch, batch)),
    steps_per_epoch=steps.log_every,
    epochs=1_000_000,
    callbacks=[keras.callbacks.TensorBoard(steps.logdir), Compute()],
    shuffle=False,
    verbose=0,
)
