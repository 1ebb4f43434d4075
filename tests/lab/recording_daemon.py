"""`tfwatchd run`, but it keeps each frame, so that a change to a rule is scored again without a new run."""

import pickle
import sys

from tfwatchd.cli.main import main
from tfwatchd.core import engine

with open("frames.pickle", "wb", buffering=0) as frames:
    step = engine.step

    def recorded_step(state, frame, thresholds):
        frames.write(pickle.dumps(frame))
        return step(state, frame, thresholds)

    engine.step = recorded_step
    sys.exit(main())
