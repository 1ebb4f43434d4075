"""Tells a model's kind and its files by their names, without TensorFlow."""

import glob
import os
import re
from pathlib import Path
from typing import NamedTuple

from tfwatchd.core.errors import Failed
from tfwatchd.core.text import size
from tfwatchd.offline import lfs

MAX_PROTOBUF_BYTES = 2**31 - 1
_SAVED_MODELS = ("saved_model.pb", "saved_model.pbtxt")
_KINDS = {".pb": "frozen_graph", ".pbtxt": "frozen_graph", ".tflite": "tflite"}
_KINDS |= dict.fromkeys((".keras", ".h5", ".hdf5"), "keras")


class Located(NamedTuple):
    kind: str
    file: str  # the one that holds the graph


def kind_of(path: str) -> str | None:
    return located.kind if (located := _locate(path)) else None


def _locate(path: str) -> Located | None:
    if os.path.isdir(path):
        for name in _SAVED_MODELS:
            if os.path.isfile(file := os.path.join(path, name)):
                return Located("saved_model", file)
        return _newest_checkpoint(path)
    if os.path.isfile(path):
        if os.path.basename(path) in _SAVED_MODELS:
            return Located("saved_model", path)
        if (kind := _KINDS.get(os.path.splitext(path)[1])) and not path.endswith(".xplane.pb"):
            return Located(kind, path)
    meta = re.sub(r"\.(meta|index|data-\d+-of-\d+)$", "", path) + ".meta"
    return Located("checkpoint", meta) if os.path.isfile(meta) else None


def _newest_checkpoint(folder: str) -> Located | None:
    if not os.path.isfile(state := os.path.join(folder, "checkpoint")):
        return None
    try:
        with open(state, "rb") as file:
            named = re.search(rb'^model_checkpoint_path: *"(.+)"', file.read(1 << 16), re.MULTILINE)
        prefix = os.fsdecode(named[1].decode("unicode_escape").encode("latin-1")) if named else ""
    except (OSError, UnicodeError):
        return None
    # The file often holds an absolute path from before the folder was copied.
    metas = (os.path.join(folder, f"{stem}.meta") for stem in (os.path.basename(prefix), prefix))
    return next((Located("checkpoint", meta) for meta in metas if os.path.isfile(meta)), None)


def checked(path: str) -> Located:
    """Refuses what can be told from outside, before the seconds that TensorFlow takes to start."""
    located = _locate(path)
    try:
        if not located:
            os.stat(path)
            raise Failed(f"{path} is not a model; pass a .pb, .keras, .tflite or .meta file, or a SavedModel folder")
        with open(located.file, "rb") as file:
            count = os.fstat(file.fileno()).st_size
    except OSError as error:
        raise Failed(f"cannot read {error.filename}: {error.strerror}") from None
    if not count:
        raise Failed(f"{located.file} is empty; copy or export it again")
    if lfs.is_pointer(located.file):
        raise Failed(f"{located.file} {lfs.PROBLEM}")
    if count > MAX_PROTOBUF_BYTES and located.file.endswith((".pb", ".meta")):
        raise Failed(
            f"{located.file} is {size(count)}, over the 2 GiB that protobuf can read; "
            "export a SavedModel that keeps its weights in variables"
        )
    return located


def bytes_on_disk(located: Located) -> int:
    file = Path(located.file)
    patterns = []
    if located.kind == "checkpoint":
        # The oldest format keeps the weights in one file, named as the prefix.
        patterns = [glob.escape(file.stem) + end for end in ("", ".index", ".data-*")]
    elif located.kind == "saved_model":
        patterns = ["variables/**/*", "assets/**/*", "fingerprint.pb"]
    parts = [part for pattern in patterns for part in file.parent.glob(pattern)]
    return sum(part.stat().st_size for part in filter(Path.is_file, [file, *parts]))
