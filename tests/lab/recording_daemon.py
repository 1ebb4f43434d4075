"""`tfwatchd run`, but it records every frame, so that a change to a rule is scored again without a new run."""

import sys
from pathlib import Path

from tfwatchd import __version__
from tfwatchd.cli.main import main
from tfwatchd.core import engine
from tfwatchd.core.thresholds import Thresholds
from tfwatchd.store.recordings import FORMAT, Chunk, Header

chunk, step = Chunk(Header(FORMAT, __version__, "lab", "", Thresholds(), engine.State())), engine.step


def recorded_step(state, frame, thresholds):
    chunk.add(frame)
    Path("frames.tfwatchd").write_bytes(chunk.so_far())
    return step(state, frame, thresholds)


engine.step = recorded_step
sys.exit(main())
