"""Tells checkpoints by their names, and finds those of a run."""

import contextlib
import math
import os
import re
from collections.abc import Callable, Iterator
from itertools import islice

from tfwatchd.core.frame import Checkpoint
from tfwatchd.core.text import clean
from tfwatchd.formats.tfevents import names
from tfwatchd.sources.runs.folders import MAX_ENTRIES, entries

MAX_CHECKPOINTS = 32
MAX_OTHER_FOLDERS = 500
# A job saves once more at its end, and its log can be buffered for minutes.
AFTER_LOG_SECONDS = 300
HOLDERS = ("checkpoints", "checkpoint", "ckpt", "ckpts", "weights", "models")
TRAINER_STATE = "trainer_state.json"
_SAVE = re.compile(
    r"^(checkpoint|ckpt|global_step|iter|step)([-_.]?\d|$)|^epoch[-_=]?\d+$"
    r"|\.(ckpt|pth?|keras|h5|hdf5|safetensors|index|nemo)\b"
    # Data is kept in these formats too, so the name must say more.
    r"|(model|checkpoint|ckpt|weights|\d_steps).*\.(zip|pkl|bin|npz|msgpack|tar)$"
    r"|=\d+\.\d.*step=\d|step=\d.*=\d+\.\d"
)
_SAVE_IN_HOLDER = re.compile(r"^\d+$|(?<![a-z])(step|epoch|iter)[-_=]?\d")
_NO_WEIGHTS = re.compile(r"\.(png|jpe?g|gif|mp4|wav|html|pdf|txt|md|log|out|err|csv|jsonl?|ya?ml|py|lock)$|tfevents")
# The last part spares a temperature, as in temp_0.7.
_UNFINISHED = re.compile(r"^\.|^tmp|\.part(ial)?$|unfinished|\.tempstate|(?<![a-z])te?mp(?![a-z]|[-_=]?\d\.\d)")
_TABLES = ("metrics.csv", "results.csv", "scalars.json", "trainer_log.jsonl")
# A log folder with such a name is part of one experiment's folder, which holds the checkpoints.
_LOG_FOLDERS = ("tensorboard", "tb", "tb_logs", "summaries", "events")


def beside(run: str, may_name: Callable[[str], bool] = bool) -> list[Checkpoint]:
    """Oldest first. The nearest place that has any is the run's."""
    parent, name = os.path.split(run)
    found = [*_around(run), *(_around(parent) if name in _LOG_FOLDERS else ())]
    found = found or _in_twin(os.path.abspath(run)) or _above(os.path.abspath(run))
    own = [checkpoint for checkpoint in sorted(found) if may_name(checkpoint.path)]
    return [checkpoint._replace(path=clean(checkpoint.path)) for checkpoint in own[-MAX_CHECKPOINTS:]]


def _is_named_as_one(name: str, in_holder: bool) -> bool:
    return bool(_SAVE.search(name) or (in_holder and _SAVE_IN_HOLDER.search(name))) and not _NO_WEIGHTS.search(name)


def is_folder_of_one(folder: str) -> bool:
    """Whole or not, by its name alone."""
    parent, name = os.path.split(folder)
    unfinished = _UNFINISHED.search(name) and re.search("checkpoint|ckpt", name)
    return name not in HOLDERS and bool(unfinished or _is_named_as_one(name, os.path.basename(parent) in HOLDERS))


def containing(file: str) -> str:
    """The checkpoint that a file is, or is part of. Empty if there is none."""
    parts = file.split("/")
    *_, parent, name = parts
    if _NO_WEIGHTS.search(name):
        return ""
    folders = ("/".join(parts[:-up]) for up in (3, 2, 1))
    return next(filter(is_folder_of_one, folders), file if _is_named_as_one(name, parent in HOLDERS) else "")


def among(folder: str, listed: list[os.DirEntry[str]]) -> list[Checkpoint]:
    """`listed` are the entries of `folder`, or of a subfolder that repeats the name of a run."""
    in_holder = os.path.basename(folder) in HOLDERS
    named = [entry for entry in listed if _is_named_as_one(entry.name, in_holder)]
    named.sort(key=_numbers)  # they grow, so only the highest are measured
    return list(filter(None, map(_measure, named[-MAX_CHECKPOINTS:])))


def _numbers(entry: os.DirEntry[str]) -> list[float]:
    """In its name, without a metric's value."""
    counts = re.findall(r"\d+", re.sub(r"\d+\.\d+", "", entry.name))
    return list(map(int, counts)) or [math.inf]


def _measure(entry: os.DirEntry[str]) -> Checkpoint | None:
    with contextlib.suppress(OSError):  # rotated away meanwhile
        if _UNFINISHED.search(entry.name) or entry.is_symlink():
            return None
        if not entry.is_dir():
            return Checkpoint(entry.stat().st_mtime, entry.path, entry.stat().st_size)
        if entry.name in HOLDERS:
            return None
        files = [file for file in islice(_below(entry.path, depth=4), MAX_ENTRIES) if not file.is_dir()]
        held = {file.name for file in files}
        # With a log in it, it is an experiment that is named after its settings.
        if any(map(_is_log, held)) or all(map(_NO_WEIGHTS.search, held)):
            return None
        stats = [file.stat(follow_symlinks=False) for file in files]
        unscaled = {TRAINER_STATE, "optimizer.pt"} <= held and "scaler.pt" not in held
        modified = max(status.st_mtime for status in stats)
        return Checkpoint(modified, entry.path, sum(status.st_size for status in stats), unscaled)
    return None


def _below(folder: str, depth: int) -> Iterator[os.DirEntry[str]]:
    for entry in entries(folder):
        yield entry
        if depth and entry.is_dir(follow_symlinks=False):
            yield from _below(entry.path, depth - 1)


def _is_log(name: str) -> bool:
    return name in _TABLES or names.is_event_file(name)


def _around(folder: str) -> list[Checkpoint]:
    listed = entries(folder)
    found = among(folder, listed)
    for holder in listed:
        if holder.name in HOLDERS:
            found += among(holder.name, entries(holder.path))
    return found


def _in_twin(run: str) -> list[Checkpoint]:
    """Another tree repeats the run's name: logs/PROJECT/NAME and checkpoints/PROJECT/NAME."""
    parts = run.split("/")
    for start in range(max(2, len(parts) - 2), len(parts)):
        for holder in HOLDERS:
            if found := among(holder, entries("/".join([*parts[: start - 1], holder, *parts[start:]]))):
                return found
    return []


def _above(run: str) -> list[Checkpoint]:
    """Experiments share the folders above them, so only what was saved while this run alone was logging is its own."""
    folder = run
    for depth in (0, 1):
        folder = os.path.dirname(folder)
        found = [save for save in _around(folder) if _is_specific(os.path.relpath(save.path, folder))]
        if not found:
            continue
        began, ended = _logging_times(run) or (0, math.inf)
        if found := [save for save in found if began <= save.wall_time <= ended + AFTER_LOG_SECONDS]:
            shared_from = _next_other_run(run, folder, depth, began)
            return [save for save in found if save.wall_time < shared_from]
    return []


def _is_specific(path: str) -> bool:
    """A loose file with no number, such as model.pt, could be anybody's."""
    return bool(re.search(r"[\d/]", os.path.splitext(path)[0]))


def _next_other_run(run: str, top: str, depth: int, after_wall_time: float) -> float:
    """When the first other run under `top` began, of those that still logged after that time."""
    others = [
        entry.path
        for entry in islice(_below(top, depth), 10 * MAX_ENTRIES)
        if entry.is_dir(follow_symlinks=False) and os.path.commonpath([entry.path, run]) not in (entry.path, run)
    ]
    if len(others) > MAX_OTHER_FOLDERS:
        return -math.inf
    times = filter(None, map(_logging_times, others))
    return min((began for began, ended in times if ended >= after_wall_time), default=math.inf)


def _logging_times(run: str) -> tuple[float, float] | None:
    """From its start to its last write. None if the folder holds no log."""
    listed = entries(run)
    listed += [file for subfolder in listed if subfolder.name in names.FOLDED for file in entries(subfolder.path)]
    with contextlib.suppress(OSError):
        if logs := [entry for entry in listed if _is_log(entry.name)]:
            written = [log.stat().st_mtime for log in logs]
            opened = filter(None, (names.origin(log.name, "").wall_time for log in logs))
            # A table does not say when it was opened, but its folder was last changed about then.
            return min(*written, *opened, os.stat(run).st_mtime), max(written)
    return None
