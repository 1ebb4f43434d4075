"""A loss or the gradient norm is NaN or infinite, and stays so."""

import math
from collections.abc import Container, Mapping
from dataclasses import replace

from tfwatchd.core.alerts import evidence
from tfwatchd.core.frame import Exit, Role
from tfwatchd.core.history import exits
from tfwatchd.core.history.runs import Run
from tfwatchd.core.history.tags import Track, tag_of, unit_of
from tfwatchd.core.incidents import Alert, Finding, Incident
from tfwatchd.core.judge import kinds
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import duration

MIN_POINTS = 3
# Mixed precision overflows for ten steps or so while it finds its loss scale.
MIN_GRADIENT_STEPS = 50


def detect(case: Case, firing: Container[str]) -> Finding | None:
    """In any of the job's runs."""
    for path, run in case.job.runs.items():
        key = f"{case.subject}:{path}" if case.job.shares_run else path or case.subject
        if finding := _in_run(case, key, run, f"{Alert.NOT_FINITE}/{key}" in firing):
            return finding
    return None


def at_its_end(case: Case, ended: Exit, firing: Mapping[str, Incident]) -> Finding | None:
    """One that came too late to be reported while the job ran. Whoever stopped a job has seen its loss."""
    was_stopped = ended.asked_to_stop or case.exit_signal in exits.ASKED_TO_STOP
    if was_stopped or ended.was_missed or case.kind in kinds.INTERACTIVE:
        return None
    finding = detect(case, firing)
    alive_wall_time = case.frame.wall_time - case.age_of(case.job.reading.monotonic_seconds)
    incident = firing.get(finding.key) if finding else None
    return None if incident and incident.started_wall_time < alive_wall_time else finding


def _in_run(case: Case, subject: str, run: Run, was_firing: bool) -> Finding | None:
    if not (case.job.is_visible or run.seen_advancing):
        return None
    if not any(track.not_finite_since for track in run.progress.tracks.values()):
        return None
    case = replace(case, run=run)
    # One loss can be NaN by design, such as an unused head's. All of them cannot.
    some_loss_was_finite = any(
        track.was_finite for track in run.progress.tracks.values() if track.meaning.role is Role.LOSS
    )
    broken = {
        tag: track
        for tag, track in run.progress.tracks.items()
        if track.meaning.role in (Role.GRADIENT_NORM, Role.LOSS)
        and (track.was_finite or track.meaning.role is Role.GRADIENT_NORM or not some_loss_was_finite)
        and track.last.wall_time >= case.started_wall_time
        and _stays(track, case, was_firing)
    }
    if not broken:
        return None
    tag = min(
        broken, key=lambda tag: (broken[tag].meaning.role is not Role.LOSS, broken[tag].meaning.evaluation, len(tag))
    )
    return _finding(case, subject, tag, broken[tag], len(broken) - 1)


def _finding(case: Case, subject: str, key: str, track: Track, other_tags: int) -> Finding:
    run = case.run
    last = track.last
    since = track.not_finite_since or last
    unit = unit_of(key, track)
    tag = tag_of(key, track)
    until = case.frame.wall_time if track.source or since == last else last.wall_time
    start = f"{unit} {since.step:,}"
    steps = f"from {start} to {unit} {last.step:,}" if since.step < last.step else f"since {unit} {last.step:,}"
    others = f"; {other_tags} more of its logged values are too" if other_tags else ""
    value = "NaN" if math.isnan(last.value) else "infinite"
    lasted = f", for {duration(until - since.wall_time)}"
    stop = "Stop it before newer checkpoints replace the good ones. "
    if case.exit:  # a block's arrival does not say when its steps were made
        lasted = ", and the job has ended"
        stop = ""
    return Finding(
        Alert.NOT_FINITE,
        subject,
        "unknown",
        run.path,
        summary=f"{case.name} has diverged: {tag} is {value}.",
        evidence=f"{tag} has been NaN or infinite {steps}{lasted}{others}.",
        remedy=stop + evidence.resume_from(case, since, unit),
    )


def _stays(track: Track, case: Case, was_firing: bool) -> bool:
    since = track.not_finite_since
    lead = case.run.progress.lead or track
    patience = case.thresholds.not_finite_seconds
    replaced = lead.source == track.source and lead.file != track.file
    if since is None or (replaced and track.last.wall_time < lead.first_wall_time):
        return False  # finite, or left over from before a restart
    if was_firing:
        return True
    # Default logging is so sparse that a second value may be hours away, and the good checkpoints gone by then.
    is_sparse = track.gap_seconds > patience / MIN_POINTS
    is_told_at_once = is_sparse or bool(track.source)  # an event file's writer may hold a finite value back
    if case.exit:  # no finite value can follow
        patience = 0
    is_brief = track.meaning.role is Role.GRADIENT_NORM and track.last.step - since.step < MIN_GRADIENT_STEPS
    if is_brief and (not is_told_at_once or _may_overflow(track, case)):
        return False
    if not is_told_at_once or track.meaning.evaluation:  # one batch with no labels makes an evaluation's mean NaN
        return track.not_finite_points >= MIN_POINTS and track.last.wall_time - since.wall_time >= patience
    return (track.not_finite_points > 1 or is_sparse) and case.frame.wall_time - since.wall_time >= patience


def _may_overflow(track: Track, case: Case) -> bool:
    """Only a job with a loss scale does that by design. Hugging Face hides a NaN loss, and logs 0 in its place."""
    losses = case.run.progress.with_role(Role.LOSS).values()
    if any(loss.last.value == 0 and loss.last.step == track.last.step for loss in losses):
        return False
    on_cpu = case.job.is_visible and not (case.job.reading.opens_gpu or case.usage.now.gpu_utilization_ratio)
    return not (on_cpu or any(save.unscaled for save in case.run.saves[-1:]))
