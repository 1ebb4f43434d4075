"""A run that saved regularly still advances, but has stopped saving."""

from tfwatchd.core.frame import Checkpoint, Role
from tfwatchd.core.frame.missing import at_most, ratio
from tfwatchd.core.history import saves
from tfwatchd.core.incidents import Alert, Finding
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import duration

OVERDUE_GAPS = 3
MIN_SECONDS = 60


def detect(case: Case, in_trouble: bool, was_firing: bool) -> Finding | None:
    run = case.run
    job = case.job
    gap = saves.regular_gap_seconds(run.saves, case.started_wall_time)
    if gap is None:
        return None
    unsaved_seconds = job.unsaved_seconds + case.age_of(job.reading.monotonic_seconds)
    if unsaved_seconds < max(MIN_SECONDS, OVERDUE_GAPS * gap) or run.saves[-1].wall_time != job.saved_wall_time:
        return None
    if not was_firing and (in_trouble or not _keeps_its_pace(case, gap) or _saves_only_the_best(case, gap)):
        return None
    return Finding(
        Alert.OVERDUE,
        case.subject,
        "unknown",
        run.path,
        summary=f"{case.name} still trains, but has stopped saving.",
        evidence=f"it saved every {duration(gap)}; {_last_checkpoint(run.saves, unsaved_seconds)}.",
        remedy="Look for a failed save in the job's output, and check the free space and permissions of its folder.",
    )


def _last_checkpoint(made: tuple[Checkpoint, ...], unsaved_seconds: float) -> str:
    if (kept := saves.newest(made)) is None:
        return f"the last checkpoint was saved {duration(unsaved_seconds)} ago, and none is left"
    age = duration(unsaved_seconds + made[-1].wall_time - kept.wall_time)
    which = "the last checkpoint" if kept is made[-1] else "the last checkpoint that is left"
    return f"{which}, {kept.path}, is {age} old"


def _keeps_its_pace(case: Case, gap_seconds: float) -> bool:
    """Most jobs save by the step, so a pause or a slower pace makes a checkpoint late."""
    pace = case.run.progress.known_pace
    saved = case.run.saves[-1].wall_time
    if case.run.steps_per_save is None:
        return False
    if at_most(ratio(pace.last.wall_time - saved, gap_seconds), OVERDUE_GAPS - 1):
        return False
    return pace.last.step - case.run.step_at_save >= (OVERDUE_GAPS - 0.5) * case.run.steps_per_save > 0


def _saves_only_the_best(case: Case, gap_seconds: float) -> bool:
    """Early on every epoch is the best, so such saves look regular. Then the last came with a metric's best value."""
    saved = case.run.saves[-1]
    return "best" in saved.path.rpartition("/")[2] or any(
        track.best is not None and abs(track.best.wall_time - saved.wall_time) <= gap_seconds / 2
        for track in case.run.progress.tracks.values()
        if track.meaning.evaluation or (track.meaning.role is not Role.OTHER and track.gap_seconds >= gap_seconds / 2)
    )
