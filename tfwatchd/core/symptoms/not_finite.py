"""A loss or the gradient norm is NaN or infinite, and stays so."""

import math

from tfwatchd.core import saves
from tfwatchd.core.frame import Role
from tfwatchd.core.incidents import Alert, Finding
from tfwatchd.core.runs import Run
from tfwatchd.core.text import duration
from tfwatchd.core.thresholds import Thresholds
from tfwatchd.core.tracks import Track

MIN_POINTS = 3
# Mixed precision overflows for ten steps or so while it finds its loss scale.
MIN_GRADIENT_STEPS = 50


def detect(run: Run, after_wall_time: float, thresholds: Thresholds, was_firing: bool) -> Finding | None:
    losses = [track for track in run.progress.tracks.values() if track.meaning.role is Role.LOSS]
    # One loss can be NaN by design, such as an unused head's. All of them cannot.
    some_loss_was_finite = any(track.was_finite for track in losses)
    broken = {
        tag: track
        for tag, track in run.progress.tracks.items()
        if (track.meaning.role is Role.GRADIENT_NORM or track.meaning.role is Role.LOSS)
        and (track.was_finite or track.meaning.role is Role.GRADIENT_NORM or not some_loss_was_finite)
        and track.last.wall_time >= after_wall_time
        and _stays(track, run, thresholds, was_firing)
    }
    if not broken:
        return None
    tag = min(broken, key=lambda tag: (broken[tag].meaning.role is not Role.LOSS, len(tag)))
    since, last = broken[tag].not_finite_since or broken[tag].last, broken[tag].last
    others = f"; {len(broken) - 1} more of its tags are not finite" if len(broken) > 1 else ""
    value = "NaN" if math.isnan(last.value) else "infinite"
    good = saves.last_before(run.saves, since.wall_time)
    resume = good.path if good else f"before step {since.step:,}"
    return Finding(
        Alert.NOT_FINITE,
        run.path,
        "unknown",
        run.path,
        summary=f"{run.path} has diverged: {tag} is {value}.",
        evidence=f"{tag} has not been finite from step {since.step:,} to step {last.step:,},"
        f" for {duration(last.wall_time - since.wall_time)}{others}.",
        remedy=f"Stop it before it rotates its good checkpoints away. Resume from {resume}"
        " with a lower learning rate or gradient clipping.",
    )


def _stays(track: Track, run: Run, thresholds: Thresholds, was_firing: bool) -> bool:
    since, lead = track.not_finite_since, run.progress.lead
    if since is None or (lead and lead.file != track.file and track.last.wall_time < lead.first_wall_time):
        return False  # finite, or left over from before a restart
    if was_firing:
        return True
    if track.meaning.role is Role.GRADIENT_NORM and track.last.step - since.step < MIN_GRADIENT_STEPS:
        return False
    seconds = track.last.wall_time - since.wall_time
    return track.not_finite_points >= MIN_POINTS and seconds >= thresholds.not_finite_seconds
