"""Hands a model and data to a library that has no command of its own: train.py LIBRARY LENGTH.

The loop and what it logs are the library's. Nothing here knows of a fault.
"""

import fcntl
import os
import sys
import urllib.request
from pathlib import Path

import numpy as np


class Served:
    """One request for each batch of 32."""

    def __init__(self, batches):
        self.batches = batches

    def __len__(self):
        return self.batches * 32

    def __getitems__(self, indices):
        with urllib.request.urlopen(os.environ["DATA_URL"]) as reply:
            rows = np.frombuffer(reply.read(), "uint8").astype("float32") / 255
        return [(row, row[:1]) for row in rows.reshape(-1, 32)[: len(indices)]]

    def __getitem__(self, index):
        return self.__getitems__([index])[0]


def served_loaders():
    from torch.utils.data import DataLoader

    return DataLoader(Served(100), batch_size=32), DataLoader(Served(20), batch_size=32)


def network():
    from torch import nn

    return nn.Sequential(nn.Linear(32, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 1))


def table(count):
    rows = np.random.rand(count, 32).astype("float32")
    return rows, (rows[:, :8].sum(axis=1) + np.random.rand(count)).astype("float32")


def fastai(epochs):
    import fastai.callback.all  # adds the default callbacks and fit_one_cycle
    import torch
    from fastai.data.core import DataLoaders
    from fastai.learner import Learner

    learner = Learner(DataLoaders(*served_loaders()), network(), loss_func=torch.nn.MSELoss())
    learner.fit_one_cycle(epochs, cbs=fastai.callback.all.SaveModelCallback())


def torchkeras(epochs):
    import torch
    from torchkeras import KerasModel

    KerasModel(network(), torch.nn.MSELoss()).fit(*served_loaders(), epochs=epochs, patience=epochs)


def catboost(rounds):
    from catboost import CatBoostRegressor

    CatBoostRegressor(iterations=rounds, thread_count=1).fit(*table(200_000), eval_set=table(20_000))


def deepxde(iterations):
    os.environ["DDE_BACKEND"] = "pytorch"
    import deepxde as dde
    import torch

    line = dde.geometry.Interval(-1, 1)
    ends = dde.icbc.DirichletBC(line, lambda _: 0, lambda _, on_boundary: on_boundary)
    data = dde.data.PDE(line, lambda x, y: dde.grad.hessian(y, x) + torch.sin(np.pi * x), ends, 256, 2, num_test=100)
    model = dde.Model(data, dde.nn.FNN([1, 50, 50, 50, 1], "tanh", "Glorot uniform"))
    model.compile("adam", lr=0.001)
    model.train(iterations=iterations)


def d3rlpy(steps):
    from d3rlpy.algos import DiscreteCQLConfig
    from d3rlpy.dataset import MDPDataset

    rows, rewards = table(20_000)
    data = MDPDataset(rows, np.random.randint(4, size=20_000), rewards / 10, np.arange(20_000) % 100 == 99)
    DiscreteCQLConfig().create().fit(data, n_steps=steps)


def gluonts(epochs):
    from gluonts.dataset.common import FileDataset
    from gluonts.torch import DeepAREstimator

    estimator = DeepAREstimator(freq="h", prediction_length=24, trainer_kwargs={"max_epochs": epochs})
    estimator.train(FileDataset(Path("series"), freq="h"))


def pythae(epochs):
    import torch
    from pythae.data.datasets import DatasetOutput
    from pythae.models import VAE, VAEConfig
    from pythae.pipelines import TrainingPipeline
    from pythae.trainers import BaseTrainerConfig

    class Shared(torch.utils.data.Dataset):
        """A file that other programs may update, so it is read under a lock."""

        def __init__(self, count):
            self.rows, self.lock = np.load("samples.npy", mmap_mode="r")[:count], Path("samples.lock").open("w")  # noqa: SIM115

        def __len__(self):
            return len(self.rows)

        def __getitem__(self, index):
            fcntl.flock(self.lock, fcntl.LOCK_SH)
            row = torch.tensor(self.rows[index])
            fcntl.flock(self.lock, fcntl.LOCK_UN)
            return DatasetOutput(data=row)

    settings = BaseTrainerConfig(output_dir="out", num_epochs=epochs)
    TrainingPipeline(VAE(VAEConfig(input_dim=(1, 28, 28))), settings)(Shared(4096), Shared(512))


def fasttext(epochs):
    from fasttext import train_unsupervised

    train_unsupervised("corpus.txt", epoch=epochs, thread=2, bucket=50_000).save_model("vectors.bin")


def tianshou(epochs):
    from tianshou.highlevel.config import OnPolicyTrainingConfig
    from tianshou.highlevel.env import EnvFactoryRegistered, VectorEnvType
    from tianshou.highlevel.experiment import ExperimentConfig, PPOExperimentBuilder

    PPOExperimentBuilder(
        EnvFactoryRegistered(task="CartPole-v1", venv_type=VectorEnvType.SUBPROC),
        ExperimentConfig(watch=False),
        OnPolicyTrainingConfig(max_epochs=epochs, num_training_envs=2),
    ).build().run()


def flair(epochs):
    from flair.datasets import ClassificationCorpus
    from flair.embeddings import DocumentRNNEmbeddings, OneHotEmbeddings
    from flair.models import TextClassifier
    from flair.trainers import ModelTrainer

    corpus = ClassificationCorpus("labelled", label_type="topic", memory_mode="full")
    embeddings = DocumentRNNEmbeddings([OneHotEmbeddings.from_corpus(corpus)])
    model = TextClassifier(embeddings, "topic", label_dictionary=corpus.make_label_dictionary("topic"))
    ModelTrainer(model, corpus).train("out", max_epochs=epochs, patience=epochs, save_model_each_k_epochs=1)


def poutyne(epochs):
    import torch
    from PIL import Image
    from poutyne import Model
    from torch import nn

    class Images(torch.utils.data.Dataset):
        def __len__(self):
            return 2048

        def __getitem__(self, index):
            pixels = np.array(Image.open(f"images/{index % 10}.jpg").resize((32, 32)), "float32") / 255
            return pixels.transpose(2, 0, 1), index % 10

    layers = nn.Conv2d(3, 64, 3), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Flatten(), nn.Linear(64 * 28 * 28, 10)
    train = torch.utils.data.DataLoader(Images(), batch_size=16, shuffle=True, num_workers=2)
    valid = torch.utils.data.DataLoader(torch.utils.data.Subset(Images(), range(256)), batch_size=16)
    Model(nn.Sequential(*layers), "sgd", "cross_entropy").fit_generator(train, valid, epochs=epochs)


def tabnet(epochs):
    from pytorch_tabnet.tab_model import TabNetRegressor

    (rows, answers), (valid_rows, valid_answers) = table(50_000), table(5000)
    valid = [(valid_rows, valid_answers[:, None])]
    TabNetRegressor().fit(rows, answers[:, None], eval_set=valid, max_epochs=epochs, patience=0)


def implicit(iterations):
    import scipy.sparse
    from implicit.als import AlternatingLeastSquares

    plays = scipy.sparse.random_array((50_000, 10_000), density=0.002, dtype="float32", rng=0)
    AlternatingLeastSquares(iterations=iterations).fit(scipy.sparse.csr_matrix(plays))


if __name__ == "__main__":
    globals()[sys.argv[1]](int(sys.argv[2]))
