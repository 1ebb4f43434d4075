"""The progress formats. A new one is a module and a line here."""

from tfwatchd.formats import tables, trainer_state, wandb
from tfwatchd.formats.format import LogFormat
from tfwatchd.formats.tfevents import log as events

# Where a job writes several, the first of these names its run.
FORMATS: tuple[LogFormat, ...] = (events, tables, wandb, trainer_state)
BY_NAME = {each.NAME: each for each in FORMATS}


def format_of(name: str) -> LogFormat | None:
    """By a file's name alone."""
    return next((each for each in FORMATS if each.matches(name)), None)
