"""What the words beside a number hint at. How the number behaves decides, and these only break ties."""

import re
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from tfwatchd.core.frame import Role
from tfwatchd.formats.tags import meaning_of


class Form(IntEnum):
    """Of a count. The later, the likelier it is the training step."""

    PLAIN = 0  # its words say nothing, or speak of something else
    BARE = 1  # a bar with no label
    EPOCH = 2
    BATCH = 3  # also a bar whose label speaks of training
    STEP = 4
    GLOBAL = 5
    OWN = 6  # the user's pattern found it


class Loss(NamedTuple):
    rank: int  # 2 for the main loss, 1 for another, and 0 for a value that is the loss only if it falls
    name: str

    @property
    def is_named(self) -> bool:
        return self.rank > 0


_END = r"(?:[ _]?(?:idx|id|num|number|no|count))?[\W_]*$"
_STEP = r"(?:(?:time)?step|iter|iteration|itr|update|episode|round|tick)s?"
_FORMS = (
    (Form.GLOBAL, re.compile(rf"\b(?:(?:global|total|num|acc)[_ ]?{_STEP}|timesteps_total){_END}")),
    (Form.STEP, re.compile(rf"(?<![\w/])(?:(?:train|training|current|cur|n|env)[_/])?(?:{_STEP}|it){_END}")),
    (Form.BATCH, re.compile(rf"(?<![\w/])(?:mini|train_)?batch{_END}")),
    (Form.EPOCH, re.compile(rf"(?<![\w/])(?:(?:train|current|cur)[_/])?(?:epoch|ep)(?:\(\w+\))?{_END}")),
)
_RUNS = re.compile(rf"\b(?:fold|trial|run|seed|task){_END}")
# A logger's name and a path say nothing about the line.
_PREFIX = re.compile(r"^.*\b(?:info|debug|warning)\b|(?<!\S)(?:\S*\.py|\.{0,2}/\w)\S*")
# In `val_acc` the word speaks for one value, and in `val:` or `val_step` for the rest of the line.
_PHASE = re.compile(
    r"\b(?:(train[a-z]*)|val|valid[a-z]*|eval[a-z]*|dev|test|testing|predict[a-z]*|infer[a-z]*|sanity)"
    r"(?![a-z])(?![_/](?!step|iter|batch|epoch|load))"
)
_TRAINS = re.compile(r"train|epoch|\b(?:step|iter|episode|fit|optimi|learn|progress)|tun(?:e|ing)")
_PREPARES = re.compile(r"(?:load|generat|sampl|tokeni[sz]|scann|cach|sav|writ)ing|\bmap\b|split|dataset")
_WORD = re.compile(r"[a-z][\w/.'-]*")
_ASIDE = re.compile(r"\(\w+\)")  # as in "loss (batch)"
_FILLERS = {"is", "was", "ms", "s", "tensor", "tf.tensor", "array", "np.float32", "np.float64"}
_MAIN_LOSS = re.compile(r"(?:^|[^\w/. ]|\b(?:train|training|total|lm)[/_ ]) *loss\W*$")
_OF_LOSS = re.compile(r"loss (?:at|after|for|in|of|on|per|\w)\b|cross entropy")
_BONUS = re.compile(r"(?<!cross_)entropy_loss")  # of reinforcement learning
_ERROR = re.compile(r"(?<![a-z])(?:r?mse|mae|l[12]|err|error|ce|xent|obj|objective|elbo|bpc|train|learn|total)$")
_TAGS = {
    Role.GRADIENT_NORM: "grad_norm",
    Role.DATA_SECONDS: "data_time",
    Role.STEP_SECONDS: "step_time",
}
TRAINING = re.compile(r"\b(?:trainer|training|backward|train (?:dataset|split|loader)|gradient.checkpointing)\b")
FINISHED = re.compile(r"fit` stopped|train_runtime|: early stopping")  # in a framework's words
# Beside an epoch's number, these speak only of that epoch.
MAY_BE_FINISHED = re.compile(r"finished training|training (?:is |has )?(?:completed?|finished|done)")


def form_of(name: str) -> Form:
    return next((form for form, pattern in _FORMS if pattern.search(name)), Form.PLAIN)


def form_of_bar(label: str) -> Form:
    label = _PREFIX.sub("", label)
    if re.search(r"\bepochs?:? #%\W*$", label):
        return Form.EPOCH
    if _TRAINS.search(label):
        return Form.BATCH
    return Form.PLAIN if _WORD.search(label) else Form.BARE


def counts_runs(name: str) -> bool:
    return bool(_RUNS.search(name))


def evaluates(start: str) -> bool:
    """Whether the start of a line has last spoken of an evaluation, rather than of training."""
    return _PHASE.findall(_PREFIX.sub("", start))[-1:] == [""]


def prepares(start: str) -> bool:
    return bool(_PREPARES.search(_PREFIX.sub("", start)))


def words_of(text: str) -> list[str]:
    return [word.rstrip("'.-") for word in _WORD.findall(_ASIDE.sub("", text)) if word not in _FILLERS]


@lru_cache(1024)
def tag_of(name: str, is_whole: bool) -> str:
    """Empty if the value is of no use. "error" stands for a value that is the loss if it falls."""
    words = words_of(name)
    if not words:
        return ""
    last = words[-1]
    # Prose, such as "no loss after 3 tries", holds whole numbers.
    meaning = meaning_of(last if is_whole else " ".join(words[-4:]))
    if last.startswith("eval_") and last.endswith("_runtime"):  # Hugging Face times its evaluations
        return "eval/runtime"
    if meaning.role is Role.LOSS and "time" not in words[-2:]:
        if meaning.evaluation:
            return "eval/loss"
        is_loss = meaning_of(last).role is Role.LOSS or _OF_LOSS.search(name)
        return "loss" if is_loss and not _BONUS.search(last) else "error"  # such as "loss weight"
    if meaning.evaluation:
        return ""
    if meaning.role is Role.DATA_SECONDS or last == "data":
        return "data_time"
    if last == "time":
        return "step_time"
    if not is_whole and _ERROR.search(last):
        return "error"
    return _TAGS.get(meaning.role, "")


def loss_of(name: str, tag: str) -> Loss:
    rank = 0 if tag == "error" else 1 + bool(_MAIN_LOSS.search(name))
    return Loss(rank, "".join(words_of(name)[-1:]))
