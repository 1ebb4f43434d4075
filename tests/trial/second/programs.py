"""The programs of the second trial. Each fault holds the right answer, written before tfwatchd saw the program."""

from tests.trial import faults
from tests.trial.program import Program

PROGRAMS = (
    Program("fastai", "python train.py fastai {n}", 15, None, faults.SILENT_SERVER),
    Program("torchkeras", "python train.py torchkeras {n}", 15, None, faults.SLOW_SERVER),
    Program("catboost", "python train.py catboost {n}", 2000, "learn:", faults.STOPPED),
    Program("deepxde", "python train.py deepxde {n}", 15_000, "Train loss", faults.STOPPED),
    Program("d3rlpy", "python train.py d3rlpy {n}", 20_000, "Epoch 1", faults.FULL_PIPE),
    Program("gluonts", "python train.py gluonts {n}", 30, "Epoch 0", faults.fifo("series/data.json")),
    Program("pythae", "python train.py pythae {n}", 30, "Training of epoch", faults.HELD_LOCK),
    Program("fasttext", "python train.py fasttext {n}", 20, "Progress", faults.SEGFAULT),
    Program("tianshou", "python train.py tianshou {n}", 2, "Epoch #1", faults.KILLED_SIMULATOR),
    Program("flair", "python train.py flair {n}", 10, "iter", faults.FULL_DISK),
    Program("joeynmt", "python -m joeynmt train joeynmt.yaml", 0, "EPOCH 1", faults.DELETED_OUTPUT),
    Program("poutyne", "python train.py poutyne {n}", 10, "Epoch", faults.LARGE_IMAGES),
    Program("pytorch-tabnet", "python train.py tabnet {n}", 30, None, faults.TAKEN_CORE),
    Program("implicit", "python train.py implicit {n}", 60, r"\d/\d+ \[", faults.TAKEN_CORE),
)
