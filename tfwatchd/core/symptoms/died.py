"""A job crashed or was killed. Only its exit status can tell."""

from tfwatchd.core.causes import crashed
from tfwatchd.core.frame import Frame
from tfwatchd.core.incidents import Alert, Finding
from tfwatchd.core.missing import Missing
from tfwatchd.core.runs import Run
from tfwatchd.core.thresholds import Thresholds


def detect(run: Run, frame: Frame, thresholds: Thresholds) -> Finding | None:
    """Holds until the run is resumed, or for a while: a dead job cannot recover by itself."""
    ending = run.ending
    if ending is None or not ending.speaks or isinstance(ending.wait_status, Missing):
        return None
    explanation = crashed.explain(ending.wait_status)
    if explanation is None or frame.wall_time - ending.wall_time >= thresholds.hold_seconds:
        return None
    pace = run.progress.pace
    last = f"step {pace.last.step:,} was the last logged" if pace else "no step was logged"
    return Finding(
        Alert.DIED,
        f"{run.path}@{ending.wall_time}",
        explanation.cause,
        run.path,
        summary=f"{run.path} {explanation.because}.",
        evidence=f"process {ending.pid} {explanation.figures}; {last}.",
        remedy=explanation.remedy,
    )
