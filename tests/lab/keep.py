"""Keeps a recording as a replay test, in JSON that outlives changes to the frame's classes: keep NAME-SEED..."""

import dataclasses
import json
import lzma
import sys
from enum import Enum
from pathlib import Path

from tests.lab.score import frames_of
from tests.lab.stage import BUILD
from tfwatchd.core import frame, places

KEPT = Path(__file__).with_name("kept")


def _encode(value):
    kind = type(value).__name__
    if isinstance(value, Enum):
        return {"$": kind, "value": value.value}
    if dataclasses.is_dataclass(value):
        return {"$": kind, **{each.name: _encode(getattr(value, each.name)) for each in dataclasses.fields(value)}}
    if hasattr(value, "_asdict"):
        return {"$": kind, **{name: _encode(each) for name, each in value._asdict().items()}}
    return [_encode(each) for each in value] if isinstance(value, tuple) else value


def _decode(fields):
    fields = {name: tuple(each) if isinstance(each, list) else each for name, each in fields.items()}
    if "$" not in fields:
        return fields
    kind = (vars(frame) | vars(places))[fields.pop("$")]
    known = {each.name for each in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else fields
    return kind(**{name: each for name, each in fields.items() if name in known})


def load(path):
    kept = json.loads(lzma.decompress(path.read_bytes()), object_hook=_decode)
    return kept["truth"], kept["frames"]


if __name__ == "__main__":
    for name in sys.argv[1:]:
        truth = json.loads((BUILD / "lab" / name / "truth.json").read_text())
        kept = {
            "truth": {key: truth[key] for key in ("scenario", "seed", "onset", "mended")},
            "frames": _encode(tuple(frames_of(BUILD / "lab" / name))),
        }
        (KEPT / f"{name}.json.xz").write_bytes(lzma.compress(json.dumps(kept).encode()))
