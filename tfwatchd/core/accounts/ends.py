"""How a job ended, and how far it had come."""

import math
import re
from collections.abc import Container
from typing import NamedTuple

from tfwatchd.core.accounts.account import Outcome
from tfwatchd.core.alerts import not_finite
from tfwatchd.core.causes import crashed
from tfwatchd.core.frame import Exit, Reason, Role
from tfwatchd.core.frame.missing import known, known_or
from tfwatchd.core.history import exits, saves
from tfwatchd.core.incidents import Alert, Finding
from tfwatchd.core.judge.case import Case


class End(NamedTuple):
    """Each is a field of the job's account."""

    outcome: Outcome = Outcome.UNKNOWN
    reason: Reason | None = None
    step: int | None = None
    total_steps: int | None = None
    unit: str = "step"
    loss: float | None = None
    not_finite_step: int | None = None
    checkpoint: str = ""
    checkpoint_step: int | None = None
    unsaved_seconds: float = 0


def of_exit(ended: Exit) -> End:
    """By its status and the end of its output alone."""
    status = known(ended.wait_status)
    signal = exits.signal_of(status or 0)
    is_early = ended.notice is Reason.EARLY_STOP
    stop = None if is_early else ended.notice
    # A job that is asked to stop may save and then exit with 0.
    if (ended.asked_to_stop or stop) and not status and not ended.made_last_step:
        return End(Outcome.STOPPED, stop)
    if status and (ended.asked_to_stop or not exits.is_failure(status)):
        return End(Outcome.STOPPED, stop or crashed.BY_SIGNAL.get(signal))
    if status:
        reason = crashed.by_status_and_output(status, ended.reason)
        return End(Outcome.DIED, crashed.by_signal(reason, signal))
    if ended.ends_in_traceback:
        return End(Outcome.DIED, ended.reason)
    if status == 0 or (ended.made_last_step and not ended.reason):
        return End(Outcome.FINISHED, Reason.EARLY_STOP if is_early or ended.made_last_step is False else None)
    return End()


def of_job(case: Case, death: Finding | None, firing: Container[str]) -> End:
    assert case.exit
    progress = case.run.progress
    step = progress.step_since(case.started_wall_time)
    end = of_exit(case.exit)._replace(step=step, total_steps=case.run.total_steps, unit=progress.unit)
    end = _with_checkpoint(_with_loss(end, case, firing), case)
    # Its alert knows more than its status and its output do.
    if death and death.reason and (death.is_certain or end.outcome is Outcome.DIED):
        end = end._replace(outcome=Outcome.DIED, reason=death.reason)
    # A stall can give way, and the job finish, between two ticks.
    has_finished = (end.outcome, end.reason) == (Outcome.FINISHED, None)
    if case.verdict.alert is Alert.STALLED and not (has_finished or case.verdict.timeout.doubt):
        return end._replace(outcome=Outcome.STALLED, reason=end.reason if death else None)
    if end.outcome is Outcome.UNKNOWN and progress.is_finished and not death:
        end = end._replace(outcome=Outcome.FINISHED)
    return unless_diverged(end)


def unless_diverged(end: End) -> End:
    if end.not_finite_step is not None and end.outcome in (Outcome.FINISHED, Outcome.UNKNOWN):
        return end._replace(outcome=Outcome.DIVERGED, reason=None)
    return end


def _with_loss(end: End, case: Case, firing: Container[str]) -> End:
    progress = case.run.progress
    losses = progress.with_role(Role.LOSS)
    loss = losses.get(min(losses, key=len, default=""))
    if loss is None or loss.last.wall_time < case.started_wall_time:
        return end
    if math.isfinite(loss.last.value) and not not_finite.detect(case, firing):
        return end._replace(loss=loss.last.value)
    # Hugging Face logs 0 for a NaN loss, and then only the gradient's norm shows it.
    starts = (track.not_finite_since.step for track in (loss, *progress.tracks.values()) if track.not_finite_since)
    return end._replace(not_finite_step=next(starts, end.step))


def _with_checkpoint(end: End, case: Case) -> End:
    progress = case.run.progress
    save = saves.newest(case.run.saves)
    if save is None:
        return end
    seconds = progress.seconds_after(save.wall_time)
    # A number in its name may count epochs or saves, so it is a step only if the job was about there at that time.
    rate = known_or(progress.steps_per_second, 0)
    expected = (progress.step or 0) - seconds * rate
    numbers = map(int, re.findall("[0-9]{1,12}", save.path.rpartition("/")[2]))
    step = next((number for number in numbers if abs(number - expected) < (1 + seconds / 4) * rate), None)
    return end._replace(checkpoint=save.path, checkpoint_step=step, unsaved_seconds=round(seconds, 1))
