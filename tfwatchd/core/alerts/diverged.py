"""The training loss has left its best level, and stays away."""

from tfwatchd.core.frame import Purpose
from tfwatchd.core.history import curves, saves, tags
from tfwatchd.core.incidents import Alert, Finding
from tfwatchd.core.judge.case import Case


def detect(case: Case) -> Finding | None:
    run = case.run
    if case.kind is Purpose.LEARNER:
        return None
    tracks = tags.shown(run.progress.tracks)
    for tag in curves.judged({tag: track.meaning for tag, track in tracks.items()}):
        track = tracks[tag]
        curve = track.curve
        if not (curve and curve.has_diverged) or track.last.wall_time < case.started_wall_time:
            continue
        start = f"{tags.unit_of(tag, track)} {curve.left.step:,}"
        good = saves.last_before(run.saves, curve.left.wall_time)
        resume = good.path if good else f"before {start}"
        return Finding(
            Alert.DIVERGED,
            case.subject,
            "unknown",
            run.path,
            summary=f"{case.name} seems to have diverged: {tag} has risen from {curve.best:.3g} to {curve.level:.3g}.",
            evidence=f"{tag} has stayed above {curve.limit:.3g} since about {start}.",
            remedy="If its task or data did not change there, stop it before it rotates its good checkpoints away."
            f" Resume from {resume} with a lower learning rate or gradient clipping.",
        )
    return None
