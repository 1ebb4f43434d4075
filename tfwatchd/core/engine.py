"""One step of the rules: the same frames always give the same alerts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from tfwatchd.core import incidents, jobs, runs, snapshot
from tfwatchd.core.case import Case
from tfwatchd.core.frame import Frame
from tfwatchd.core.incidents import Alert, Incident
from tfwatchd.core.jobs import Job
from tfwatchd.core.missing import Missing
from tfwatchd.core.runs import Ending, Run
from tfwatchd.core.snapshot import Snapshot
from tfwatchd.core.symptoms import blind, died, gpu_fault, not_finite, trouble
from tfwatchd.core.symptoms.gpu_fault import GpuHealth
from tfwatchd.core.symptoms.trouble import Trouble
from tfwatchd.core.thresholds import Thresholds

# A crash closes the log on its way out. Long after that, how the process ends is no longer about training.
CLOSED_SECONDS = 120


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
        key: job if job is state.jobs.get(key) else jobs.measure_rest(job, all_runs, frame, thresholds)
        for key, job in all_jobs.items()
    }

    troubles, findings = {}, []
    for case in _cases(all_jobs, all_runs, frame, thresholds):
        before = state.troubles.get(case.subject, Trouble())
        unseen = case.job is not None and isinstance(frame.jobs, Missing)
        troubles[case.subject] = before if unseen else trouble.judge(case, before)
        own = case.job.reading.open_runs if case.job else (case.run.path,)
        diverged = [
            not_finite.detect(run, case.started_wall_time, thresholds, f"{Alert.NOT_FINITE}/{path}" in state.incidents)
            for path in own
            if (run := all_runs.get(path)) and (case.job or run.seen_advancing)
        ]
        findings += [troubles[case.subject].finding, next(filter(None, diverged), None)]
    gpus = gpu_fault.judge(state.gpus, all_jobs.values(), frame, thresholds)
    sources_worked = blind.remember(state.sources_worked, frame)
    findings += [died.detect(run, frame, thresholds) for run in all_runs.values()]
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
        job = writers.get(reading.path)
        known_trouble = state.troubles.get(job.reading.key if job else reading.path)
        in_trouble = bool(known_trouble and known_trouble.finding)
        samples = job.samples if job else ()
        updated[reading.path] = runs.update(
            state.runs.get(reading.path), reading, frame, samples, in_trouble, thresholds
        )
    # A job outlives the deletion of its log, and can still hang or crash.
    spoken_for = {job.run for job in state.jobs.values()}
    for path, run in state.runs.items():
        if path not in updated and (path in writers or path in spoken_for or died.detect(run, frame, thresholds)):
            updated[path] = replace(run, readable=False)
    for ended in frame.exits:
        if job := state.jobs.get(ended.job_key):
            status = ended.wait_status if job.closed_seconds < CLOSED_SECONDS else Missing("training was long over")
            for path in {job.run, *job.reading.open_runs} & updated.keys() - writers.keys():
                ending = Ending(frame.wall_time, job.reading.pid, status, speaks=path == job.run)
                updated[path] = replace(updated[path], ending=ending)
    return updated


def _cases(
    all_jobs: Mapping[str, Job], all_runs: Mapping[str, Run], frame: Frame, limits: Thresholds
) -> Iterator[Case]:
    def case(subject: str, run: Run, job: Job | None, own: list[Run]) -> Case:
        advanced = max(each.advanced_monotonic_seconds for each in own)
        return Case(subject, run, job, frame, limits, advanced, max(each.arrived_monotonic_seconds for each in own))

    linked: set[str] = set()
    for key, job in all_jobs.items():
        linked.update(job.reading.open_runs, job.reading.closed_runs)
        if own := [all_runs[path] for path in job.reading.open_runs if path in all_runs]:
            yield case(key, all_runs.get(job.run, own[0]), job, own)
    for path, run in all_runs.items():
        if path not in linked and run.is_fresh(frame):
            yield case(path, run, None, [run])
