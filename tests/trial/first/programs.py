"""The programs of the first trial, with their faults."""

from tests.trial import faults
from tests.trial.program import Program

BAR = r"\d{3}/\d+ \[[^]]*it/s"  # past the short bars that load a model

PROGRAMS = (
    Program(
        "trl",
        "trl sft --model_name_or_path llama --dataset_name texts --output_dir out --use_cpu --bf16 false"
        " --dataloader_num_workers 2 --max_steps {n}",
        2000,
        BAR,
        faults.STOPPED_WORKER,
    ),
    Program(
        "transformers",
        "torchrun --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} train.py transformers {n}",
        1200,
        BAR,
        faults.SILENT_SERVER,
        is_served=True,
    ),
    Program("keras", "python train.py keras_on_jax {n}", 8, "loss", faults.SLOW_SERVER, is_served=True),
    Program("skorch", "python train.py skorch {n}", 50, "train_loss", faults.SLOW_SERVER, is_served=True),
    Program("ignite", "python train.py ignite {n}", 12, "loss", faults.SILENT_SERVER, is_served=True),
    Program(
        "spacy",
        "spacy train spacy.cfg --output out --paths.train train.spacy --paths.dev dev.spacy"
        " --training.patience 0 --training.max_steps {n}",
        1000,
        "LOSS",
        faults.fifo("dev.spacy"),
    ),
    Program(
        "stable-baselines3",
        "python -m rl_zoo3.train --algo ppo --env CartPole-v1 --vec-env subproc --hyperparams n_envs:1 -n {n}",
        20_000,
        "total_timesteps",
        faults.STOPPED_WORKER,
    ),
    Program(
        "gensim",
        "python -m gensim.scripts.word2vec_standalone -train corpus.txt -output vectors -threads 1 -iter {n}",
        50,
        "EPOCH",
        faults.fifo("corpus.txt"),
    ),
    Program("lightgbm", "python train.py lightgbm {n}", 3500, "valid_0", faults.STOPPED),
    Program("mmengine", "python train.py mmengine {n}", 20, r"Epoch\(train\)", faults.fifo("samples/7.npy")),
    Program(
        "pykeen",
        "pykeen train transe --training-triples-factory triples.tsv --testing-triples-factory triples.tsv"
        " --number-epochs {n}",
        80,
        "Training epochs",
        faults.FULL_PIPE,
    ),
    Program(
        "lightning",
        "python -c 'from lightning.pytorch.cli import LightningCLI; LightningCLI()' fit"
        " --model lightning.pytorch.demos.boring_classes.DemoModel"
        " --data lightning.pytorch.demos.boring_classes.BoringDataModule --trainer.max_epochs {n}",
        450,
        "Trainable params",
        faults.STOPPED,
    ),
    Program("sentence-transformers", "python train.py sentence_transformers {n}", 2000, BAR, faults.KILLED_WORKER),
)
