"""The progress formats. A new one is a module and a line here."""

from tfwatchd.formats import tables, trainer_state, wandb
from tfwatchd.formats.console import container, screen
from tfwatchd.formats.console import log as console
from tfwatchd.formats.format import LogFormat
from tfwatchd.formats.tfevents import log as events

FORMATS: tuple[LogFormat, ...] = (events, tables, wandb, trainer_state, console, container, screen)
BY_NAME = {each.NAME: each for each in FORMATS}
# Those whose folder is a run. Where a job writes several, the first of these names its run.
OF_RUNS = (events.NAME, tables.NAME, wandb.NAME)


def format_of(name: str) -> LogFormat | None:
    """By a file's name alone."""
    return next((each for each in FORMATS if each.matches(name)), None)


def names_a_run(name: str) -> bool:
    return any(BY_NAME[each].matches(name) for each in OF_RUNS)
