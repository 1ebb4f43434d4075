"""Finds the checkpoints that lie beside a run, by their names."""

import contextlib
import os
import re
from collections.abc import Iterator
from itertools import islice

from tfwatchd.core.frame import Checkpoint
from tfwatchd.core.text import clean

MAX_ENTRIES = 2000
MAX_CHECKPOINTS = 32
_SAVE = re.compile(
    r"^(checkpoint|ckpt|global_step|iter|step)([-_.]?\d|$)|\.(ckpt|pth?|keras|h5|hdf5|safetensors|index)\b"
)
_UNFINISHED = re.compile(r"te?mp|\.part")
_HOLDERS = ("checkpoints", "checkpoint", "ckpt", "ckpts", "weights", "models")
# A log folder with such a name is part of one experiment's folder, which holds the checkpoints.
_LOG_FOLDERS = ("tensorboard", "tb", "tb_logs", "summaries", "events")


def beside(run: str) -> list[Checkpoint]:
    parent, name = os.path.split(run)
    folders = [run, parent] if name in _LOG_FOLDERS else [run]
    found = [each for folder in folders for each in _saves(folder, depth=0)]
    if os.path.basename(parent) == "runs":  # Hugging Face logs to OUTPUT/runs/NAME, and saves to OUTPUT/checkpoint-STEP
        found += [
            each for each in _saves(os.path.dirname(parent), depth=1) if re.search(r"/checkpoint-\d+$", each.path)
        ]
    return sorted(found)[-MAX_CHECKPOINTS:]


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(islice(entries, MAX_ENTRIES))
    except OSError:
        return []


def _saves(folder: str, depth: int) -> Iterator[Checkpoint]:
    # Numbers in names grow, so only the highest are measured.
    named = [each for each in _entries(folder) if each.name in _HOLDERS or _SAVE.search(each.name)]
    named.sort(key=lambda each: [int(digits) for digits in re.findall(r"\d+", each.name)] or [float("inf")])
    for entry in named[-MAX_CHECKPOINTS:]:
        with contextlib.suppress(OSError):  # rotated away meanwhile
            if entry.is_dir() and entry.name in _HOLDERS:
                yield from () if depth else _saves(entry.path, depth + 1)
            elif not _UNFINISHED.search(entry.name) and not entry.is_symlink():
                status = entry.stat()
                size = sum(each.stat().st_size for each in _entries(entry.path)) if entry.is_dir() else status.st_size
                yield Checkpoint(status.st_mtime, clean(entry.path), size)
