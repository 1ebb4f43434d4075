"""The training loss has left its best level, and stays away."""

from tfwatchd.core.alerts import evidence
from tfwatchd.core.frame import Purpose
from tfwatchd.core.history import curves, tags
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
        unit = tags.unit_of(tag, track)
        return Finding(
            Alert.DIVERGED,
            case.subject,
            "unknown",
            run.path,
            summary=f"{case.name} seems to have diverged: {tag} has risen from {curve.best:.3g} to {curve.level:.3g}.",
            evidence=f"{tag} has stayed above {curve.limit:.3g} since about {unit} {curve.left.step:,}.",
            remedy="If its task or data did not change there, stop it before newer checkpoints replace the good ones."
            f" {evidence.resume_from(case, curve.left, unit)}",
        )
    return None
