"""What kind of job it is."""

from tfwatchd.core.frame import Purpose
from tfwatchd.core.history.jobs import Job
from tfwatchd.core.history.runs import Run

INTERACTIVE = (Purpose.NOTEBOOK, Purpose.DEBUGGER)
UNEVEN = (*INTERACTIVE, Purpose.LEARNER)  # in their pace
SERVING = (Purpose.SERVER, Purpose.OTHER)


def guess(job: Job, run: Run) -> Purpose:
    """A job with a log is training, whatever its script is called."""
    named = job.reading.purpose
    if named in INTERACTIVE:
        return named
    if job.only_evaluates:
        return Purpose.EVALUATOR
    if named is Purpose.LEARNER or any(track.meaning.reinforcement for track in run.progress.tracks.values()):
        return Purpose.LEARNER
    return Purpose.TRAINER if job.has_log else named
