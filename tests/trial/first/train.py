"""Hands a model and data to a library that has no command of its own: train.py LIBRARY LENGTH.

The loop and what it logs are the library's. Nothing here knows of a fault.
"""

import os
import sys
import urllib.request

import numpy as np


def fetch():
    with urllib.request.urlopen(os.environ["DATA_URL"]) as reply:
        return np.frombuffer(reply.read(), "uint8").astype("float32") / 255


class Served:
    """One request for each batch."""

    def __len__(self):
        return 1024

    def __getitem__(self, index):
        return self.__getitems__([index])[0]

    def __getitems__(self, indices):
        return [(row, row[:1]) for row in fetch().reshape(-1, 32)[: len(indices)]]


class Files:
    def __len__(self):
        return 512

    def __getitem__(self, index):
        return np.load(f"samples/{index}.npy")


def network(width=256):
    from torch import nn

    return nn.Sequential(nn.Linear(32, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))


def keras_on_jax(epochs):
    os.environ["KERAS_BACKEND"] = "jax"
    import keras

    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return 200

        def __getitem__(self, index):
            rows = fetch().reshape(-1, 32)
            return rows, rows[:, :1]

    model = keras.Sequential([keras.layers.Dense(256, activation="relu"), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    model.fit(Batches(), epochs=epochs)


def ignite(epochs):
    import torch
    from ignite.engine import create_supervised_trainer
    from ignite.handlers import ProgressBar

    model = network()
    trainer = create_supervised_trainer(model, torch.optim.Adam(model.parameters()), torch.nn.MSELoss())
    ProgressBar().attach(trainer, output_transform=lambda loss: {"loss": loss})  # it is silent without a handler
    trainer.run(torch.utils.data.DataLoader(Served(), batch_size=8), max_epochs=epochs)


def skorch(epochs):
    from skorch import NeuralNetRegressor
    from torch.utils.data import Subset

    NeuralNetRegressor(network(), max_epochs=epochs, batch_size=32).fit(Subset(Served(), range(1024)), None)


def mmengine(epochs):
    import torch
    from mmengine.model import BaseModel
    from mmengine.runner import Runner

    class Model(BaseModel):
        def __init__(self):
            super().__init__()
            self.layers = network(1024)  # a smaller one really waits for its loaders most of the time

        def forward(self, rows, mode):
            return {"loss": (self.layers(rows) - rows[:, :1]).square().mean()}

    Runner(
        Model(),
        work_dir="work",
        train_dataloader=torch.utils.data.DataLoader(
            Files(), batch_size=2, num_workers=2, collate_fn=lambda rows: [torch.tensor(np.stack(rows))]
        ),
        optim_wrapper={"optimizer": {"type": "Adam"}},
        train_cfg={"by_epoch": True, "max_epochs": epochs},
    ).train()


def sentence_transformers(steps):
    import sentence_transformers as st
    from datasets import Dataset
    from sentence_transformers.losses import MultipleNegativesRankingLoss

    with open("corpus.txt") as file:
        lines = file.readlines()
    model = st.SentenceTransformer("./bert")
    st.SentenceTransformerTrainer(
        model,
        st.SentenceTransformerTrainingArguments("out", max_steps=steps, dataloader_num_workers=2),
        Dataset.from_dict({"anchor": lines[:20_000], "positive": lines[20_000:40_000]}),
        loss=MultipleNegativesRankingLoss(model),
    ).train()


def transformers(steps):
    import torch
    from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

    def collate(rows):
        tokens = torch.tensor(np.stack([row[:4] for row, _ in rows]) * 255).long()
        return {"input_ids": tokens, "labels": tokens}

    arguments = TrainingArguments("out", max_steps=steps, use_cpu=True, per_device_train_batch_size=2)
    Trainer(AutoModelForCausalLM.from_pretrained("llama"), arguments, collate, Served()).train()


def lightgbm(rounds):
    import lightgbm as lgb

    rows = np.random.rand(200_000, 32)
    train, valid = (lgb.Dataset(part, part.sum(axis=1)) for part in (rows[20_000:], rows[:20_000]))
    lgb.train({"objective": "regression"}, train, rounds, [valid], callbacks=[lgb.log_evaluation()])


if __name__ == "__main__":
    globals()[sys.argv[1]](int(sys.argv[2]))
