"""Has each real writer fill a folder of its own under the given one."""

import sys

import lightning
import numpy as np
import tensorboardX
import tensorflow as tf
import torch
import transformers
from torch.utils.tensorboard import SummaryWriter

VALUES = [0.0, 1.5, -2.25e-8, float("nan"), float("inf"), 3e38]


def tf1(logdir):
    v1 = tf.compat.v1
    with tf.Graph().as_default():
        batch = v1.train.shuffle_batch([tf.ones(3)], batch_size=2, capacity=20, min_after_dequeue=5)
        v1.summary.scalar("loss", tf.reduce_sum(batch))
        v1.summary.histogram("batch", batch)
        step = v1.assign_add(v1.train.get_or_create_global_step(), 1)
        options = {"save_summaries_steps": 1, "log_step_count_steps": 2}
        with v1.train.MonitoredTrainingSession(checkpoint_dir=logdir, **options) as session:
            for _ in range(6):
                session.run([step, batch])


def tf2(logdir):
    writer = tf.summary.create_file_writer(logdir)
    with writer.as_default():
        for step, value in enumerate(VALUES):
            tf.summary.scalar("损失", value, step=step)
            tf.summary.text("note", "1.5", step=step)
            tf.summary.histogram("spread", [1.0, 2.0], step=step)
            for dtype in (tf.float64, tf.float16, tf.bfloat16, tf.int32, tf.int64):
                tf.summary.write(dtype.name, tf.cast(tf.constant(step - 2.5), dtype), step=step)
    writer.close()


def keras(logdir):
    model = tf.keras.Sequential([tf.keras.Input((3,)), tf.keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    data = np.ones((8, 3)), np.ones((8, 1))
    board = tf.keras.callbacks.TensorBoard(logdir, update_freq="batch", histogram_freq=1)
    model.fit(*data, validation_data=data, batch_size=2, epochs=3, callbacks=[board], verbose=0)


def pytorch(logdir):
    with SummaryWriter(logdir) as writer:
        for step, value in enumerate(VALUES):
            writer.add_scalar("Loss/train", value, step)
            writer.add_scalar("new style", value, step, new_style=True)
            writer.add_scalar("double", value, step, new_style=True, double_precision=True)
            writer.add_scalars("pair", {"a": value, "b": 1}, step)


def tensorboardx(logdir):
    with tensorboardX.SummaryWriter(logdir) as writer:
        for step, value in enumerate(VALUES):
            writer.add_scalar("time_metrics/data_loading(%)", value, step)
            writer.add_text("note", "1.5", step)


def pytorch_lightning(logdir):
    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.save_hyperparameters({"width": 3})
            self.layer = torch.nn.Linear(3, 1)

        def training_step(self, batch):
            self.log("train_loss", loss := self.layer(batch).square().mean())
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)

    logger = lightning.pytorch.loggers.TensorBoardLogger(logdir)
    trainer = lightning.Trainer(logger=logger, max_epochs=2, log_every_n_steps=1, enable_checkpointing=False)
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(4, 3)))


def hugging_face(logdir):
    config = transformers.GPT2Config(vocab_size=8, n_embd=8, n_layer=1, n_head=1, n_positions=8)
    arguments = transformers.TrainingArguments(
        logdir, max_steps=4, logging_steps=1, report_to="tensorboard", save_strategy="no"
    )
    data = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 8
    transformers.Trainer(transformers.GPT2LMHeadModel(config), arguments, train_dataset=data).train()


for write in (tf1, tf2, keras, pytorch, tensorboardx, pytorch_lightning, hugging_face):
    write(f"{sys.argv[1]}/{write.__name__}")
