"""For how long a signal to stop explains the job's end. It has no clock of its own."""

from signal import Signals
from typing import NamedTuple

from tfwatchd.sources.jobs.endings import STOPPING_SECONDS

# A job may finish its step or its epoch, and save, before it obeys.
TRAINING_SECONDS = 60
# Nobody asks for a hangup, so a job that takes no notice of it is meant to go on.
HANGUP_TRAINING_SECONDS = 3
HANGUP_SECONDS = 60


class Stop(NamedTuple):
    number: int
    wall_time: float

    def was_ignored(self, wall_time: float, stepped_wall_time: float) -> bool:
        trained_seconds = stepped_wall_time - self.wall_time
        lived_seconds = wall_time - self.wall_time
        if self.number == Signals.SIGHUP:
            return trained_seconds > HANGUP_TRAINING_SECONDS or lived_seconds > HANGUP_SECONDS
        return trained_seconds > TRAINING_SECONDS or lived_seconds > STOPPING_SECONDS
