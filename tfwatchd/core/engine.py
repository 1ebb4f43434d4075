"""One step of the rules: the same frames always give the same alerts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from tfwatchd.core import incidents, jobs, mishaps, runs, snapshot
from tfwatchd.core.case import Case
from tfwatchd.core.frame import Frame
from tfwatchd.core.incidents import Alert, Finding, Incident
from tfwatchd.core.jobs import Job
from tfwatchd.core.missing import Missing
from tfwatchd.core.runs import Ending, Run
from tfwatchd.core.snapshot import Snapshot
from tfwatchd.core.symptoms import blind, dead_log, died, gpu_fault, not_finite, overdue, running_out, trouble
from tfwatchd.core.symptoms.gpu_fault import GpuHealth
from tfwatchd.core.symptoms.trouble import Trouble
from tfwatchd.core.thresholds import Thresholds


@dataclass(frozen=True, slots=True)
class State:
    runs: Mapping[str, Run] = field(default_factory=dict)
    jobs: Mapping[str, Job] = field(default_factory=dict)
    troubles: Mapping[str, Trouble] = field(default_factory=dict)  # by job key, or run path
    gpus: Mapping[str, GpuHealth] = field(default_factory=dict)
    sources_worked: Mapping[str, float] = field(default_factory=dict)
    incidents: Mapping[str, Incident] = field(default_factory=dict)


def step(state: State, frame: Frame, thresholds: Thresholds) -> tuple[State, Snapshot, list[Incident]]:
    """Returns the new state, its snapshot, and the incidents that ended or opened."""
    all_jobs = _observe_jobs(state, frame, thresholds)
    all_runs = _update_runs(state, all_jobs, frame, thresholds)
    all_jobs = {
        key: job if job is state.jobs.get(key) else jobs.measure(job, all_runs, frame, thresholds)
        for key, job in all_jobs.items()
    }

    troubles, findings = {}, []
    firing = frozenset(state.incidents)
    for case in _cases(all_jobs, all_runs, frame, thresholds):
        before = state.troubles.get(case.subject, Trouble())
        unseen = case.job is not None and isinstance(frame.jobs, Missing)
        blinded = dead_log.detect(case, f"{Alert.BLIND}/{case.subject}" in firing)
        judged = troubles[case.subject] = before if unseen else trouble.judge(case, before, log_is_dead=bool(blinded))
        unsaved = overdue.detect(case, bool(judged.finding), f"{Alert.OVERDUE}/{case.subject}" in firing)
        findings += [judged.finding, blinded, unsaved, _diverged(case, all_runs, firing)]
        findings += running_out.detect(case, firing)
    gpus = gpu_fault.judge(state.gpus, all_jobs.values(), frame, thresholds)
    sources_worked = blind.remember(state.sources_worked, frame)
    findings += [_death(run, frame, thresholds) for run in all_runs.values()]
    findings += [health.finding for health in gpus.values()]
    findings += blind.detect(sources_worked, frame, thresholds)

    still_open, transitions = incidents.reconcile(state.incidents, filter(None, findings), frame)
    state = State(all_runs, all_jobs, troubles, gpus, sources_worked, still_open)
    return state, snapshot.take(frame, all_runs, all_jobs, still_open), transitions


def _observe_jobs(state: State, frame: Frame, thresholds: Thresholds) -> Mapping[str, Job]:
    if isinstance(frame.jobs, Missing):
        return state.jobs
    return {each.key: jobs.observe(state.jobs.get(each.key), each, frame, thresholds) for each in frame.jobs}


def _update_runs(state: State, all_jobs: Mapping[str, Job], frame: Frame, thresholds: Thresholds) -> dict[str, Run]:
    writers = {path: job for job in all_jobs.values() for path in job.reading.open_runs}
    updated = {}
    for reading in frame.runs:
        path, job = reading.path, writers.get(reading.path)
        in_trouble = state.troubles.get(job.reading.key if job else path, Trouble()).finding is not None
        samples = job.samples if job else ()
        updated[path] = runs.update(state.runs.get(path), reading, frame, samples, in_trouble, thresholds.for_run(path))
    # A job outlives the deletion of its log, and can still hang or crash.
    spoken_for = {job.run for job in state.jobs.values()}
    for path, gone in state.runs.items():
        if path not in updated and (path in writers or path in spoken_for or _death(gone, frame, thresholds)):
            updated[path] = replace(gone, readable=False, deleted=True)
    for ended in frame.exits:
        if (job := state.jobs.get(ended.job_key)) is None:
            continue
        job = replace(job, mishaps=mishaps.note(job.mishaps, ended.child_exits, job.host, frame))
        death = None
        if run := updated.get(job.run):
            death = died.detect(replace(_case(ended.job_key, run, job, [run], frame, thresholds), exit=ended))
        for path in {job.run, *job.reading.open_runs} & updated.keys() - writers.keys():
            updated[path] = replace(updated[path], ending=Ending(frame.wall_time, ended.wait_status == 0, death))
    return updated


def _death(run: Run, frame: Frame, thresholds: Thresholds) -> Finding | None:
    """Holds until the run is resumed, or for a while: a dead job cannot recover by itself."""
    held = run.ending and frame.wall_time - run.ending.wall_time < thresholds.hold_seconds
    return run.ending.death if run.ending and held else None


def _diverged(case: Case, all_runs: Mapping[str, Run], firing: frozenset[str]) -> Finding | None:
    for path in case.job.reading.open_runs if case.job else (case.run.path,):
        run, was_firing = all_runs.get(path), f"{Alert.NOT_FINITE}/{path}" in firing
        if run and (case.job or run.seen_advancing):  # noqa: SIM102
            if finding := not_finite.detect(run, case.started_wall_time, case.thresholds, was_firing):
                return finding
    return None


def _case(subject: str, run: Run, job: Job | None, own: list[Run], frame: Frame, thresholds: Thresholds) -> Case:
    advanced = max(each.advanced_monotonic_seconds for each in own)
    return Case(subject, run, job, frame, thresholds.for_run(run.path), advanced)


def _cases(
    all_jobs: Mapping[str, Job], all_runs: Mapping[str, Run], frame: Frame, limits: Thresholds
) -> Iterator[Case]:
    linked: set[str] = set()
    for key, job in all_jobs.items():
        linked.update(job.reading.open_runs, job.reading.closed_runs)
        if own := [all_runs[path] for path in job.reading.open_runs if path in all_runs]:
            yield _case(key, all_runs.get(job.run, own[0]), job, own, frame, limits)
    for path, run in all_runs.items():
        if path not in linked and run.is_fresh(frame):
            yield _case(path, run, None, [run], frame, limits)
