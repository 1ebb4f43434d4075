"""Hugging Face's Trainer on its default arguments: a bar at each step, and a dict and a checkpoint every 500.

It evaluates every `eval_every` steps if that is given. `max_steps` and `epoch_steps` are its lengths.
"""

import os

import harness
import torch

os.environ["HF_HUB_OFFLINE"] = "1"
from transformers import Trainer, TrainerCallback, TrainingArguments


class Model(torch.nn.Linear):
    def forward(self, inputs, labels):
        return {"loss": torch.nn.functional.mse_loss(super().forward(inputs), labels) * steps.loss(1)}


class Compute(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        harness.load(None)
        control.should_training_stop |= not steps.compute()

    def on_prediction_step(self, args, state, control, **_):
        steps.evaluate()


def examples(batches):
    return [{"inputs": row, "labels": row} for row in torch.randn(2 * batches, 16)]


torch.set_num_threads(1)
plan, steps = harness.plan(), harness.Steps()
evaluation = {"eval_strategy": "steps", "eval_steps": plan["eval_every"]} if "eval_every" in plan else {}
arguments = TrainingArguments(
    steps.logdir, max_steps=plan.get("max_steps", 100_000), per_device_train_batch_size=2, **evaluation
)
Trainer(
    Model(16, 16),
    arguments,
    train_dataset=examples(plan.get("epoch_steps", 300)),
    eval_dataset=examples(160),
    callbacks=[Compute()],
).train()
