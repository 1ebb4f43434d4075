"""Remembers failures beyond their jobs: a death is held for a while, and restarts that get nowhere are one death."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from tfwatchd.core.fairness import in_turns
from tfwatchd.core.frame import Frame
from tfwatchd.core.history.jobs import Job
from tfwatchd.core.history.runs import NO_RUN, Run
from tfwatchd.core.incidents import Finding
from tfwatchd.core.judge.case import Case
from tfwatchd.core.thresholds import Thresholds

LOOP_FAILURES = 3
# A job can fail at the same step every few hours.
MEMORY_SECONDS = 86400
MAX_DEATHS = 1000
# A process's start is known only roughly on the wall clock.
START_SLACK_SECONDS = 1


@dataclass(frozen=True, slots=True)
class Death:
    finding: Finding | None  # None while its launcher may yet mend it, and once it is no longer held
    run: str
    wall_time: float
    step: int | None  # the highest that any of these failures reached
    failures: int
    command: str = ""  # its user, and a digest of how it was started
    unseen_steps: int = 0  # how far beyond `step` they may have got
    alive_wall_time: float = 0  # when it was last seen; a job that ran beside it is no restart of it
    wrapper_key: str = ""  # of the `tfwatchd exec` that it ran under


def subject_of(job: Job) -> str:
    """What outlasts a restart."""
    return job.reading.launcher_key or job.run or job.reading.key


def _command(job: Job) -> str:
    """With no digest, its key makes it like no other."""
    return f"{job.reading.owner.user}/{job.reading.command_digest or job.reading.key}"


def _step(job: Job) -> int | None:
    return job.log.progress.step_since(job.reading.started_wall_time)


def _passes(step: int | None, death: Death) -> bool:
    return step is not None and (death.step is None or step > death.step + death.unseen_steps)


def note(before: Death | None, case: Case, finding: Finding) -> Death:
    assert case.exit
    step = _step(case.job)
    unseen = case.run.progress.unseen_steps
    failures = 1
    if before and not _passes(step, before):
        step = before.step
        unseen = before.unseen_steps
        failures = before.failures + 1
    if failures >= LOOP_FAILURES:
        stuck = "with no step logged" if step is None else f"without passing {case.run.progress.unit} {step:,}"
        summary = f"{case.name} has failed {failures} times {stuck}."
        finding = replace(finding, summary=summary, remedy=f"Restarts do not help. {finding.remedy}")
    is_reported = not case.exit.restarted or failures >= LOOP_FAILURES or bool(before and before.finding)
    finding = replace(finding, subject=subject_of(case.job))
    reading = case.job.reading
    return Death(
        finding=finding if is_reported else None,
        run=case.run.path,
        wall_time=case.frame.wall_time,
        step=step,
        failures=failures,
        command=_command(case.job),
        unseen_steps=unseen,
        alive_wall_time=case.frame.wall_time - case.age_of(reading.monotonic_seconds),
        wrapper_key=reading.wrapper_key,
    )


def hold(case: Case, finding: Finding) -> Death:
    """Another trouble that a job has ended with is held as its death would be."""
    return replace(note(None, case, finding), finding=finding)


def review(
    deaths: Mapping[str, Death], jobs: Iterable[Job], runs: Mapping[str, Run], frame: Frame, thresholds: Thresholds
) -> dict[str, Death]:
    kept = {}
    jobs = list(jobs)
    newest = in_turns(reversed(list(deaths)), lambda subject: deaths[subject].command.partition("/")[0])
    forgotten_early = set(newest[MAX_DEATHS:])
    for subject, death in deaths.items():
        age = frame.wall_time - death.wall_time
        training = _restarts_that_train(subject, death, jobs)
        # Where no step is logged, all that shows progress is that it lasts.
        memory_seconds = thresholds.hold_seconds if death.step is None else MEMORY_SECONDS
        forgotten = age >= memory_seconds
        if forgotten or subject in forgotten_early or any(_passes(_step(job), death) for job in training):
            continue
        over = age >= thresholds.hold_seconds or (death.failures == 1 and trains_again(subject, death, jobs, runs))
        kept[subject] = replace(death, finding=None) if over else death
    return kept


def trains_again(subject: str, death: Death, jobs: Collection[Job], runs: Mapping[str, Run]) -> bool:
    # A scheduler may start it again on another host, and then only its run shows that.
    run = runs.get(death.run, NO_RUN)
    goes_on_unseen = not run.ending and _has_advanced(run, death) and all(job.run != death.run for job in jobs)
    return goes_on_unseen or bool(_restarts_that_train(subject, death, jobs))


def _restarts_that_train(subject: str, death: Death, jobs: Iterable[Job]) -> list[Job]:
    return [job for job in jobs if _is_restart(job, subject, death) and _has_advanced(job.log, death)]


def _is_restart(job: Job, subject: str, death: Death) -> bool:
    """Whether it is the dead job, started again. A sweep's next trial has another run, or another command."""
    reading = job.reading
    if reading.started_wall_time < death.alive_wall_time - START_SLACK_SECONDS:
        return False
    has_same_command = death.command == _command(job)
    if death.run and job.run == death.run:
        return has_same_command or not job.only_evaluates
    # A launcher or `exec` may restart it into a new folder, as Lightning numbers them.
    is_under_same_exec = death.wrapper_key == reading.wrapper_key != ""
    return subject_of(job) == subject or (has_same_command and (is_under_same_exec or not death.run))


def _has_advanced(run: Run, death: Death) -> bool:
    return run.progress.seconds_after(death.wall_time) > 0
