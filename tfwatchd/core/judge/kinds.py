"""What kind of job it is."""

from collections.abc import Mapping

from tfwatchd.core.frame import JobReading, Purpose
from tfwatchd.core.history.jobs import Job
from tfwatchd.core.history.runs import Run

INTERACTIVE = (Purpose.NOTEBOOK, Purpose.DEBUGGER)
UNEVEN = (*INTERACTIVE, Purpose.LEARNER)  # in their pace
SERVING = (Purpose.SERVER, Purpose.OTHER)


def guess(job: Job, run: Run, runs: Mapping[str, Run]) -> Purpose:
    """A job with a log is training, whatever its script is called."""
    named = job.reading.purpose
    if named in INTERACTIVE:
        return named
    if only_evaluates(job.reading, runs):
        return Purpose.EVALUATOR
    if named is Purpose.LEARNER or any(track.meaning.reinforcement for track in run.progress.tracks.values()):
        return Purpose.LEARNER
    return Purpose.TRAINER if job.has_log else named


def only_evaluates(reading: JobReading, runs: Mapping[str, Run]) -> bool:
    """By its own event files: Keras's evaluator logs into the trainer's run."""
    if not reading.files:
        return reading.purpose is Purpose.EVALUATOR and not reading.other_files
    tracks = (track for path in reading.open_runs if path in runs for track in runs[path].progress.tracks.values())
    own = [track.meaning.evaluation for track in tracks if track.file in reading.files]
    return all(own) if own else reading.purpose is Purpose.EVALUATOR
