"""The progress formats. A new one is a module and a line here."""

from tfwatchd.formats import tables, trainer_state, wandb
from tfwatchd.formats.console import container, screen
from tfwatchd.formats.console import log as console
from tfwatchd.formats.format import LogFormat
from tfwatchd.formats.tfevents import log as events

# Where a job writes several, the first names its run.
FORMATS: tuple[LogFormat, ...] = (events, tables, wandb, trainer_state, console, container, screen)
BY_NAME = {log_format.NAME: log_format for log_format in FORMATS}


def format_of(name: str) -> LogFormat | None:
    """By a file's name alone."""
    for log_format in FORMATS:  # faster than a generator, and a data set has many names
        if log_format.matches(name):
            return log_format
    return None


def names_a_run(name: str) -> bool:
    return events.matches(name) or tables.matches(name) or wandb.matches(name)
