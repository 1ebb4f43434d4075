"""What one line of a console says. Launchers and loggers add prefixes, so nothing is anchored at its start."""

import math
import re
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from tfwatchd.core.frame import Role
from tfwatchd.formats.tags import meaning_of

BAR = "bar"
BRACKET = "bracket"
EPOCH = "epoch"
OWN = "own"
VALUES = ("loss", "grad_norm", "data_time", "step_time")
GROUPS = ("step", "total", "epoch", *VALUES)  # of a user's own pattern


class Evidence(IntEnum):
    """That a counter counts training steps."""

    NONE = 0
    LABEL = 1
    LOSS = 2


class Line(NamedTuple):
    kind: str = ""  # of its counter: one of the above, or the word before it, such as "iter"; empty with none
    number: int = 0
    total: int | None = None
    epoch: int | None = None
    epochs: int | None = None
    evidence: Evidence = Evidence.NONE
    is_work: bool = False  # it counts something else, such as an evaluation or a download
    values: tuple[tuple[str, float], ...] = ()
    seconds: float = math.nan  # a bar's elapsed time, or else the time of day
    says_finished: bool = False


ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# At most twelve digits. If another whole number follows after a comma, as in 100,101,102,103,104, it is a list.
_INTEGER = r"(?:\d{1,3}+(?:,\d{3}(?!\d)){1,3}+|\d{1,12}+)(?!,\d++(?!\.\d))"
_FRACTION = rf"(?<![\w./])(?P<number>{_INTEGER}) */ *(?P<total>{_INTEGER}|\?|unknown|--)(?![\w./])"
_SCALED = r"\d[\d.]{0,14}+[kmgt]?"
_BARS = [
    re.compile(pattern)
    for pattern in (
        rf"(?<![\w./])(?P<number>{_SCALED})(?:/(?P<total>{_SCALED}|\?)| ?[a-z]{{1,20}}) \[\d+:\d\d[<,:]",  # tqdm
        rf"[━╸╺─█|-]{{3}}[^/━─█-]{{0,16}}?{_FRACTION}(?=.{{0,24}}\d:\d\d)",  # the bar comes first, as in Rich
        rf"{_FRACTION}(?: ━| \[[=>.]|[- ]+\d+s[- ]+\d+[mu]?s/|\] +\d+%\|)",  # the counter comes first, as in Keras
    )
]
_WORD = re.compile(
    r"(?<![\w/])(?:train\w{0,3}/)?(?:(?:global|train|num|current)_)?(?P<word>step|iter|iteration|batch|update|it)"
    rf"(?:s|_idx)?['\"]?[\s:=#\[(]{{0,12}}+(?P<number>{_INTEGER})(?![\w%]|\.\d)\]?"
    rf"(?: *(?:/|of) *\[? *(?P<total>{_INTEGER}))?"
)
_BRACKET = re.compile(rf"\[[\s:,\]]{{0,24}}+(?P<number>{_INTEGER})(?: */ *(?P<total>{_INTEGER})(?![/.])|\](?=\s))")
_EPOCH = re.compile(
    r"(?<![a-z])epoch(?:\(\w+\))?['\"]?[\s:=#\[]{0,8}+(\d{1,9}+)(?![%\w]|\.\d)(?:\]? *(?:/|of) *\[? *(\d{1,9}+))?"
    r"|train: (\d{1,9})(?= \[)"
    r"|\[(\d{1,9})(?:/(\d{1,9})\](?= *\[ *\d+/)|,(?= +\d+\]))"
    r"|(?<!\S)(\d{1,9})/(\d{1,9})(?= {2,}[\d.]+g )"  # the first column of a table
)
_NUMBER = r"[-+]?(?:\d{1,20}+(?:\.\d*+)?(?:e[-+]?\d{1,3})?|\.\d++|(?:nan|inf(?:inity)?)(?![a-z]))"
_PAIR = re.compile(
    r"(?<![\w/.-])(?P<name>(?:[a-z_][\w/.-]{0,40}+ ){0,2}?[a-z_][\w/.-]{0,40}+)(?: \((?P<unit>m?s)\))?['\"]?"
    rf"(?: *[:=] *| +)['\"]?(?:(?:tensor|array|np\.float\d\d)\()?(?P<value>{_NUMBER})(?P<ms> ?ms\b)?"
)
_HAS_VALUES = re.compile(r"loss|norm|data|entropy|cost|nll")
_CLOCK = re.compile(r"(?<![\d:<])(?:(\d{1,4}):)?(\d\d?):(\d\d(?:[.,]\d{1,9})?)(?![\d:])")
_PREFIX = re.compile(r"^.*(?:info|debug|warning)\b|(?<!\S)\S*(?:\.py|/)\S*")
_EVALUATES = re.compile(r"\b(?:val|valid\w*|eval\w*|test|testing|predict\w*|infer\w*|sanity)(?![a-z])")
_PREPARES = re.compile(
    r"\b(?:(?:down|up)?load(?:ing|ed)?|map\w{0,4}|filter\w*|pack(?:ing)?|warm\w*"
    r"|(?:fetch|generat|sampl|tokeni|(?:pre)?process|extract|cach|scan|sav|writ|convert|resolv|encod|embed|index"
    r"|captur|compil|copy|build|prepar|comput|quantiz)[a-z]*)\b"
)
_TRAINS = re.compile(r"train|epoch|\bsteps?\b")
_THROUGHPUT = re.compile(r"\d (?:[a-z]{1,12} )?(?:words|tokens|samples|examples|images)/s")
_FINISHED = re.compile(
    r"fit` stopped|train_runtime|: early stopping|finished training|training (?:is |has )?(?:completed?|finished|done)"
)
_TAGS = {Role.LOSS: "loss", Role.GRADIENT_NORM: "grad_norm", Role.DATA_SECONDS: "data_time"}
_MAIN_LOSS = re.compile(r"(?:^| )(?:(?:train|training|total|lm)[/_ ])?loss$")
_LABEL_WORDS = 4
_LABEL_LENGTH = 200


def parse(text: str, pattern: re.Pattern[str] | None = None) -> Line:
    text = ESCAPE.sub("", text)
    if pattern and (own := pattern.search(text)):
        return _own(own.groupdict())
    text = text.lower()
    values = _values(text) if _HAS_VALUES.search(text) else {}
    trains = "loss" in values or "grad_norm" in values
    line = Line(values=tuple(values.items()), evidence=Evidence.LOSS if trains else Evidence.NONE)
    rest = text
    if epoch := _EPOCH.search(text):
        number, *epochs = map(int, filter(None, epoch.groups()))
        line = line._replace(epoch=number, epochs=epochs[0] if epochs else None)
        rest = f"{text[: epoch.start()]}{'['.ljust(len(epoch[0]))}{text[epoch.end() :]}"
    if counter := next(filter(None, (bar.search(rest) for bar in _BARS)), None):
        kind = BAR
        clock = _CLOCK.search(text, counter.end("number")) if counter.re is not _BARS[-1] else None
    elif counter := _WORD.search(rest) or (_BRACKET.search(rest) if values else None):
        kind = counter.groupdict().get("word", BRACKET)
        clock = _CLOCK.search(text, 0, counter.start())
    elif epoch and (values or _THROUGHPUT.search(text)):
        line = line._replace(kind=EPOCH, number=line.epoch or 0, total=line.epochs, epoch=None, epochs=None)
        is_work = not trains if values else bool(_EVALUATES.search(text) or _PREPARES.search(text[: epoch.start()]))
        line = line._replace(evidence=line.evidence or Evidence.LABEL)
        return line._replace(is_work=is_work, seconds=_seconds(_CLOCK.search(text, 0, epoch.start())))
    else:
        return line._replace(says_finished=bool(_FINISHED.search(text)))
    label = " ".join(
        re.findall("[a-z]+", _PREFIX.sub("", text[: counter.start("number")][-_LABEL_LENGTH:]))[-_LABEL_WORDS:]
    )
    return _counted(line._replace(kind=kind, seconds=_seconds(clock)), counter, label, text)


def _counted(line: Line, counter: re.Match[str], label: str, text: str) -> Line:
    number, total = (counter[name] and counter[name].replace(",", "") for name in ("number", "total"))
    if not number.isdecimal():  # scaled, as bytes are
        return line._replace(number=int(re.sub(r"\D", "", number)), is_work=True)
    line = line._replace(number=int(number), total=int(total) or None if total and total.isdecimal() else None)
    if _EVALUATES.search(label):
        losses = tuple(("eval/loss", value) for tag, value in line.values if tag.endswith("loss"))
        return line._replace(is_work=True, values=losses[:1])
    if line.evidence:
        return line
    # A server counts its batches too, but it has no total.
    is_work = (
        bool(_PREPARES.search(label))
        or "b/s" in text
        or (line.kind == BAR and " examples/s" in text)  # a pass over a data set, whose label may well say "train"
        or (line.kind != BAR and "eval/loss" in dict(line.values))
        or not (line.total or line.kind in (BAR, "step", "iter", "iteration"))
    )
    labelled = line.epoch is not None or (line.kind == BAR and _TRAINS.search(label))
    return line._replace(is_work=is_work, evidence=Evidence.LABEL if labelled else Evidence.NONE)


def _values(text: str) -> dict[str, float]:
    found: dict[str, float] = {}
    has_main_loss = False
    for name, unit, value, milliseconds in _PAIR.findall(text):
        tag = _tag(name)
        is_main_loss = tag == "loss" and not has_main_loss and bool(_MAIN_LOSS.search(name))
        if is_main_loss or (tag and tag not in found):
            found[tag] = float(value) / (1000 if milliseconds or unit == "ms" else 1)
            has_main_loss |= is_main_loss
    if "data_time" not in found:  # alone, "time" is as often the time since the start
        found.pop("step_time", None)
    return found


@lru_cache(256)
def _tag(name: str) -> str:
    last_word = name.rpartition(" ")[2]
    if last_word in ("data", "time") and not name.endswith("data time"):
        return "data_time" if last_word == "data" else "step_time"
    if last_word.startswith("eval_") and last_word.endswith("_runtime"):  # Hugging Face times its evaluations
        return "eval/runtime"
    # Prose, such as "no loss after 3 tries", holds no value.
    if not _HAS_VALUES.search(last_word) and last_word not in ("is", "time"):
        return "step_time" if meaning_of(last_word).role is Role.STEP_SECONDS else ""
    meaning = meaning_of(name)
    if meaning.evaluation:
        return "eval/loss" if meaning.role is Role.LOSS else ""
    return _TAGS.get(meaning.role, "")


def _seconds(clock: re.Match[str] | None) -> float:
    if clock is None:
        return math.nan
    return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))


def _own(groups: dict[str, str | None]) -> Line:
    numbers = {name: text.replace(",", "") for name, text in groups.items() if text}
    counts = {name: int(text) for name, text in numbers.items() if text.isdecimal() and len(text) <= 12}
    values = tuple((tag, float(numbers[tag])) for tag in VALUES if re.fullmatch(_NUMBER, numbers.get(tag, "").lower()))
    if "step" not in counts:
        return Line(values=values)
    return Line(OWN, counts["step"], counts.get("total"), counts.get("epoch"), evidence=Evidence.LOSS, values=values)
