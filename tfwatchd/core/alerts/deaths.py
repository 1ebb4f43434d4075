"""Remembers failures beyond their jobs: a death is held for a while, and restarts that get nowhere are one death."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from tfwatchd.core.fairness import in_turns
from tfwatchd.core.frame import Frame
from tfwatchd.core.history.jobs import Job
from tfwatchd.core.history.runs import Run
from tfwatchd.core.incidents import Finding
from tfwatchd.core.judge.case import Case
from tfwatchd.core.thresholds import Thresholds

LOOP_FAILURES = 3
# A job can fail at the same step every few hours.
MEMORY_SECONDS = 86400
MAX_DEATHS = 1000
RESTART_SECONDS = 6


@dataclass(frozen=True, slots=True)
class Death:
    finding: Finding | None  # None while its launcher may yet mend it, and once it is no longer held
    run: str
    wall_time: float
    step: int | None  # the highest that any of these failures reached
    failures: int
    family: str = ""  # which a restart into a new folder keeps
    unseen_steps: int = 0  # how far beyond `step` they may have got


def subject_of(job: Job) -> str:
    """What outlasts a restart."""
    return job.reading.launcher_key or job.run or job.reading.key


def _family(job: Job) -> str:
    return f"{job.reading.owner.user}/{job.reading.name}/{job.run.rpartition('/')[0]}" if job.reading.name else ""


def _step(job: Job, run: Run | None) -> int | None:
    pace = run.progress.pace if run else None
    return pace.last.step if pace and pace.last.wall_time >= job.reading.started_wall_time else None


def _passes(step: int | None, death: Death) -> bool:
    return step is not None and (death.step is None or step > death.step + death.unseen_steps)


def note(before: Death | None, case: Case, finding: Finding) -> Death:
    assert case.job
    assert case.exit
    step, unseen, failures = _step(case.job, case.run), case.run.progress.unseen_steps, 1
    if before and not _passes(step, before):
        step, unseen, failures = before.step, before.unseen_steps, before.failures + 1
    if failures >= LOOP_FAILURES:
        stuck = "with no step logged" if step is None else f"without passing {case.run.progress.unit} {step:,}"
        summary = f"{case.name} has failed {failures} times {stuck}."
        finding = replace(finding, summary=summary, remedy=f"Restarts do not help. {finding.remedy}")
    told = not case.exit.restarted or failures >= LOOP_FAILURES or bool(before and before.finding)
    finding = replace(finding, subject=subject_of(case.job))
    return Death(
        finding if told else None, case.run.path, case.frame.wall_time, step, failures, _family(case.job), unseen
    )


def review(
    deaths: Mapping[str, Death], jobs: Iterable[Job], runs: Mapping[str, Run], frame: Frame, thresholds: Thresholds
) -> dict[str, Death]:
    if not deaths:
        return {}
    kept, jobs = {}, list(jobs)
    newest = in_turns(reversed(list(deaths)), lambda subject: deaths[subject].family.partition("/")[0])
    forgotten_early = set(newest[MAX_DEATHS:])
    for subject, death in deaths.items():
        age, run = frame.wall_time - death.wall_time, runs.get(death.run)
        heirs = [job for job in jobs if subject_of(job) == subject or (job.run and job.run == death.run)]
        # Where no step is logged, all that shows progress is that it lasts.
        forgotten = age >= (MEMORY_SECONDS if death.step is not None else thresholds.hold_seconds)
        if (
            forgotten
            or subject in forgotten_early
            or any(_passes(_step(job, runs.get(job.run)), death) for job in heirs)
        ):
            continue
        # A restart may come before the tick that saw the death.
        later = (job for job in jobs if job.reading.started_wall_time > death.wall_time - RESTART_SECONDS)
        logs = [run, *(runs.get(job.run or job.reading.key) for job in later if death.family == _family(job) != "")]
        resumed = any(each and (each.progress.advanced_wall_time or 0) > death.wall_time for each in logs)
        over = age >= thresholds.hold_seconds or (resumed and death.failures == 1)
        kept[subject] = replace(death, finding=None) if over and death.finding else death
    return kept
