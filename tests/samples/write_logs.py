"""Has each real writer of logs fill a folder of its own under the given one."""

import json
import os
import shutil
import sys
from collections import defaultdict
from pathlib import Path

import lightning
import numpy as np
import tensorboardX
import tensorflow as tf
import torch
import transformers
import wandb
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
    v1.summary.FileWriterCache.clear()  # else its last event is written only when Python exits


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


def tables(folder):
    logger = lightning.fabric.loggers.CSVLogger(folder, name="", version="", flush_logs_every_n_steps=1)
    logger.log_metrics({"epoch": 0, "train_loss": 0.5}, 49)
    shutil.copy(folder / "metrics.csv", folder / "before.csv")
    logger.log_metrics({"epoch": 0, "accuracy": 0.75}, 49)
    logger.log_metrics({"epoch": 1, "train_loss": float("nan")}, 99)

    model = tf.keras.Sequential([tf.keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    loggers = [tf.keras.callbacks.CSVLogger(folder / f"{at}.log", separator) for at, separator in enumerate(",;: ")]
    model.fit(np.ones((4, 1)), np.ones(4), epochs=3, callbacks=loggers, verbose=0)


def trainer_state(folder):
    class Model(torch.nn.Linear):
        def forward(self, x):
            return {"loss": super().forward(x).square().sum()}

    data = [{"x": torch.tensor([value])} for value in (1.0, 1.0, float("nan"))]
    arguments = transformers.TrainingArguments(
        str(folder), per_device_train_batch_size=1, max_steps=4, logging_steps=1, save_steps=4, use_cpu=True
    )
    transformers.Trainer(Model(1, 1), arguments, train_dataset=data).train()


def offline_wandb(folder):
    os.environ |= {f"WANDB_{kind}DIR": str(folder) for kind in ("", "CACHE_", "CONFIG_", "DATA_")}
    os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    run = wandb.init(config={"key": "hunter2", "lr": 1})
    print("hunter2")
    run.log({"histogram": wandb.Histogram([1, 2]), "table": wandb.Table(["hunter2"], [[1]]), "train/global_step": 0})
    for step, loss in enumerate([0.5, float("nan"), float("inf")], 1):
        run.log({"train/loss": loss, "train/global_step": 10 * step, "a": {"b": 2}, "text": "hunter2" * 9000})
    run.finish(exit_code=3)


def as_tensorflow_reads(path):
    """Values are text, so that NaN equals NaN."""
    events = list(tf.compat.v1.train.summary_iterator(str(path)))
    plugins = {}
    scalars = defaultdict(list)
    for event in events:
        for value in event.summary.value:
            plugin = plugins.setdefault(value.tag, value.metadata.plugin_data.plugin_name)
            if value.WhichOneof("value") == "simple_value":
                scalars[value.tag].append((event.wall_time, event.step, repr(value.simple_value)))
            elif value.WhichOneof("value") == "tensor" and plugin in ("scalars", ""):
                array = tf.make_ndarray(value.tensor)
                if array.shape == () and value.tensor.dtype != tf.string.as_datatype_enum:
                    scalars[value.tag].append((event.wall_time, event.step, repr(float(array))))
    return {"events": len(events), "scalars": scalars}


def main(top):
    events = top / "events"
    for write in (tf1, tf2, keras, pytorch, tensorboardx, pytorch_lightning, hugging_face):
        write(str(events / write.__name__))
    for write in (tables, trainer_state, offline_wandb):
        (top / write.__name__).mkdir()
        write(top / write.__name__)
    read = {str(path.relative_to(events)): as_tensorflow_reads(path) for path in events.rglob("*tfevents*")}
    (top / "events.json").write_text(json.dumps(read))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
