"""A Flax loop that logs a line through absl every `log_every` steps, by default 10, as Flax's examples do."""

import itertools
import os

import harness

os.environ.update(JAX_PLATFORMS="cpu", XLA_FLAGS="--xla_cpu_multi_thread_eigen=false")
import flax.linen
import jax
import numpy as np
import optax
from absl import app, logging
from flax.training.train_state import TrainState


@jax.jit
def update(state, batch, scale):
    def loss_of(params):
        return optax.squared_error(state.apply_fn(params, batch), batch).mean() * scale

    loss, gradients = jax.value_and_grad(loss_of)(state.params)
    return state.apply_gradients(grads=gradients), loss


def main(_):
    steps, log_every = harness.Steps(), harness.plan().get("log_every", 10)
    model, random = flax.linen.Dense(16), np.random.default_rng(0)
    params = model.init(jax.random.key(0), np.ones((2, 16)))
    state = TrainState.create(apply_fn=model.apply, params=params, tx=optax.sgd(0.01))
    for step in itertools.count(1):
        state, loss = update(state, harness.load(random.normal(size=(2, 16))), steps.loss(1.0))
        going = steps.compute()
        if step % log_every == 0:
            logging.info("step: %d, train_loss: %.4f", step, loss)
        if not going:
            break


app.run(main)
