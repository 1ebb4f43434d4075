"""One step of the rules: the same frames always give the same alerts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tfwatchd.core import advice, incidents, snapshot
from tfwatchd.core.alerts import (
    blind,
    checkpoint_overdue,
    dead_log,
    deaths,
    died,
    gpu_fault,
    gpu_idle,
    gpu_time_lost,
    not_finite,
    progress,
    running_out,
)
from tfwatchd.core.alerts.deaths import Death
from tfwatchd.core.alerts.gpu_fault import GpuHealth
from tfwatchd.core.alerts.gpu_time_lost import Loss
from tfwatchd.core.frame import Error, Frame, JobReading, RunReading
from tfwatchd.core.frame.missing import Missing, known
from tfwatchd.core.frame.stacks import Request
from tfwatchd.core.history import activity, exits, jobs, renumbering, runs
from tfwatchd.core.history.jobs import Job
from tfwatchd.core.history.progress import CONSOLES
from tfwatchd.core.history.runs import Ending, LearningGate, Run
from tfwatchd.core.incidents import About, Alert, Finding, Incident
from tfwatchd.core.judge import cases, kinds, sampling, stack_requests, timers
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.verdict import Verdict
from tfwatchd.core.snapshot import Snapshot
from tfwatchd.core.thresholds import Thresholds


@dataclass(frozen=True, slots=True)
class State:
    runs: Mapping[str, Run] = field(default_factory=dict)
    jobs: Mapping[str, Job] = field(default_factory=dict)
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)  # by job key, or run path
    gpus: Mapping[str, GpuHealth] = field(default_factory=dict)
    sources_worked: Mapping[str, float] = field(default_factory=dict)
    incidents: Mapping[str, Incident] = field(default_factory=dict)
    deaths: Mapping[str, Death] = field(default_factory=dict)
    lost_gpu_seconds: tuple[Loss, ...] = ()
    unseen_since_restart: frozenset[str] = frozenset()  # jobs and runs that the sources have yet to find again
    unseen_until_monotonic_seconds: float = 0
    errors: Mapping[Error, float] = field(default_factory=dict)


class _Judged(NamedTuple):
    case: Case  # with its new verdict
    findings: list[Finding]
    request: Request | None


def step(state: State, frame: Frame, thresholds: Thresholds) -> tuple[State, Snapshot, list[Incident]]:
    """Returns the new state, its snapshot, and the incidents that ended or opened."""
    before = _following_gpus(_without_those_found(state, frame), frame)
    state, fresh = _remember(before, frame, thresholds)
    judged = _judge_all(state, frame, thresholds)
    all_jobs, requests = _ask_for_stacks(state.jobs, judged)
    still_open, transitions = incidents.reconcile(state.incidents, _findings(state, judged, frame, thresholds), frame)
    sampled = [(case, findings) for case, findings, _ in judged if case.subject in fresh]
    state = replace(
        state,
        jobs=all_jobs,
        verdicts={case.subject: case.verdict for case, _, _ in judged},
        incidents=still_open,
        lost_gpu_seconds=gpu_time_lost.add(state.lost_gpu_seconds, sampled, state.incidents),
    )
    return state, _snapshot(state, judged, requests, frame), transitions


def _remember(state: State, frame: Frame, thresholds: Thresholds) -> tuple[State, set[str]]:
    """Adds the frame to the history. Also returns the keys of the jobs whose processes were read anew."""
    all_jobs = _observe_jobs(state, frame, thresholds)
    all_runs = _update_runs(state, all_jobs, frame, thresholds)
    all_deaths = _note_exits(state, all_jobs, all_runs, frame, thresholds)
    fresh = {
        key for key, job in all_jobs.items() if key not in state.jobs or job.reading is not state.jobs[key].reading
    }
    all_jobs |= {key: jobs.measure(all_jobs[key], all_runs, frame, thresholds) for key in fresh}
    state = replace(
        state,
        runs=all_runs,
        jobs=all_jobs,
        deaths=deaths.review(all_deaths, all_jobs.values(), all_runs, frame, thresholds),
        gpus=gpu_fault.judge(state.gpus, all_jobs.values(), frame, thresholds),
        sources_worked=blind.remember(state.sources_worked, frame),
        errors=blind.hold(state.errors, frame, thresholds),
    )
    return state, fresh


def _judge_all(state: State, frame: Frame, thresholds: Thresholds) -> list[_Judged]:
    all_judged = []
    troubled_pids: set[int] = set()
    all_jobs = [*state.jobs.values(), *jobs.out_of_sight(state.jobs.values(), state.runs, frame)]
    for case in cases.of_all(all_jobs, state.runs, state.verdicts, frame, thresholds):
        # A driver that waits for the job that it started has no trouble of its own.
        judged = _judge(case, state, child_has_alert=not troubled_pids.isdisjoint(case.job.reading.pids))
        all_judged.append(judged)
        if judged.case.verdict.alert:
            troubled_pids.add(case.job.reading.pid)
    return all_judged


def _judge(case: Case, state: State, child_has_alert: bool) -> _Judged:
    def fires(alert: Alert) -> bool:
        return f"{alert}/{case.subject}" in state.incidents

    is_unseen = isinstance(case.frame.jobs, Missing) or case.subject in state.unseen_since_restart
    is_judged = not (case.job.is_visible and is_unseen) and not sampling.may_skip(case)
    request = None
    if is_judged:
        case = case.with_verdict(timers.advance(case))
        request = stack_requests.wanted(case)
    blinded = dead_log.detect(case, fires(Alert.BLIND)) if case.trains else None
    if is_judged and (case.verdict.alert or timers.due_alert(case.verdict)):
        works_unseen = blinded is not None and not case.verdict.idle_seconds
        is_held = child_has_alert or works_unseen or stack_requests.is_awaited(case, request)
        case = case.with_verdict(timers.decide(case, may_fire=not is_held))

    alert = case.verdict.alert
    found: list[Finding | None] = []
    if alert:
        found.append(progress.describe(case, state.incidents.get(f"{alert}/{case.subject}"), is_judged))
    if case.trains:
        found += [blinded, checkpoint_overdue.detect(case, bool(alert), fires(Alert.OVERDUE)), _diverged(case, state)]
        found += running_out.detect(case, state.incidents)
    found.append(gpu_idle.detect(case, bool(alert) or child_has_alert, fires(Alert.GPU_IDLE)))
    return _Judged(case, [_with_job_labels(finding, case) for finding in found if finding], request)


def _ask_for_stacks(before: Mapping[str, Job], judged: Sequence[_Judged]) -> tuple[dict[str, Job], list[Request]]:
    """Each job notes that it has asked. Only one routine request is made in a tick."""
    all_jobs = dict(before)
    requests: list[Request] = []
    for case, _, request in judged:
        if request and not (request.is_routine and any(other.is_routine for other in requests)):
            all_jobs[case.subject] = replace(case.job, stacks=stack_requests.noted(case, request))
            requests.append(request)
    return all_jobs, requests


def _findings(state: State, judged: Sequence[_Judged], frame: Frame, thresholds: Thresholds) -> Iterator[Finding]:
    for _, findings, _ in judged:
        yield from findings
    yield from (death.finding for death in state.deaths.values() if death.finding)
    yield from (health.finding for health in state.gpus.values() if health.finding)
    yield from blind.detect(state.sources_worked, frame, thresholds)
    yield from map(blind.of_error, state.errors)


def _snapshot(state: State, judged: Sequence[_Judged], requests: Sequence[Request], frame: Frame) -> Snapshot:
    all_cases = [case for case, _, _ in judged]
    ages = {case.subject: sampling.seconds(case) for case, findings, _ in judged if case.verdict.alert or not findings}
    return replace(
        snapshot.take(frame, state.runs, all_cases),
        incidents=tuple(state.incidents.values()),
        advice=tuple(advice.give(all_cases, frame)),
        lost=state.lost_gpu_seconds,
        max_sample_age=ages,
        steady_jobs=frozenset(key for key, age in ages.items() if age and not state.verdicts[key].alert),
        requests=tuple(requests),
    )


def _without_those_found(state: State, frame: Frame) -> State:
    if not state.unseen_since_restart:
        return state
    found = {run.key for run in frame.runs} | {ended.job_key for ended in frame.exits}
    for reading in frame.known_jobs:
        if job := state.jobs.get(reading.key):
            found.update(jobs.own_key(reading, path) for path in reading.open_runs)
            # A job can be seen on its GPU before its log is linked.
            if jobs.run_keys(reading) or not jobs.run_keys(job.reading):
                found.add(reading.key)
    unseen = state.unseen_since_restart - found
    if frame.monotonic_seconds >= state.unseen_until_monotonic_seconds:
        unseen &= _kept_waiting(state, frame)
    return replace(state, unseen_since_restart=unseen)


def _kept_waiting(state: State, frame: Frame) -> set[str]:
    """The jobs with an alert, and their runs. That we have not found one again does not mean that it is well."""
    resting = set(frame.unfound_jobs)
    for reading in frame.known_jobs:
        if not any(known(gpu.utilization_ratio) for gpu in activity.gpus_of(reading, frame)):
            resting.add(reading.key)
    troubled = {incident.finding.about.job_key for incident in state.incidents.values()} & state.jobs.keys()
    kept = troubled if isinstance(frame.jobs, Missing) else troubled & resting
    return kept | {state.jobs[key].run for key in kept}


def _following_gpus(state: State, frame: Frame) -> State:
    seen = [(state.gpus.get(gpu.uuid, GpuHealth()).index, gpu) for gpu in frame.known_gpus if gpu.answered]
    indexes = {before: gpu.index for before, gpu in seen if before is not None}
    if all(before == now for before, now in indexes.items()):
        return state
    return replace(
        state,
        jobs={key: renumbering.of_job(job, indexes) for key, job in state.jobs.items()},
        runs={key: renumbering.of_run(run, indexes) for key, run in state.runs.items()},
    )


def _observe_jobs(state: State, frame: Frame, thresholds: Thresholds) -> dict[str, Job]:
    if isinstance(frame.jobs, Missing):
        return dict(state.jobs)
    seen = {
        reading.key: jobs.observe(state.jobs.get(reading.key), reading, frame, thresholds) for reading in frame.jobs
    }
    return seen | {key: job for key, job in state.jobs.items() if key in state.unseen_since_restart}


def _update_runs(state: State, all_jobs: Mapping[str, Job], frame: Frame, thresholds: Thresholds) -> dict[str, Run]:

    writers: dict[str, list[Job]] = {}
    for job in all_jobs.values():
        for key in jobs.run_keys(job.reading):
            writers.setdefault(key, []).append(job)
    updated = {}
    unmoved = dict(state.runs)
    for reading in frame.runs:
        path = reading.key
        before = state.runs.get(path)
        trainers = _trainers(writers.get(path, []), before, state)
        leader = next(iter(trainers), None)
        if leader and reading.path and (unnamed := unmoved.pop(leader.reading.key, None)):
            before = runs.move(unnamed, before, path)
        updated[path] = _update_run(before, reading, leader, state, frame, thresholds)
        if len(trainers) > 1:  # one trainer's steps must not hide the other's hang
            for job in trainers:
                key = jobs.own_key(job.reading, path)
                inherited = before if _leads(job, before) else None
                own = _own_part(reading, job.reading)
                updated[key] = _update_run(state.runs.get(key, inherited), own, job, state, frame, thresholds)
    # A job outlives the deletion of its log, and can still hang or crash.
    in_use = {job.run for job in state.jobs.values()} | {death.run for death in state.deaths.values() if death.finding}
    for path, gone in unmoved.items():
        if path in state.unseen_since_restart or (path not in updated and path in state.jobs):
            updated[path] = replace(gone, readable=False)
        elif path not in updated and (path in writers or path in in_use):
            updated[path] = replace(gone, readable=False, deleted=True)
    return updated


def _update_run(
    before: Run | None, reading: RunReading, job: Job | None, state: State, frame: Frame, thresholds: Thresholds
) -> Run:
    subject = job.reading.key if job else reading.key
    name = job.reading.name if job else ""
    samples = job.samples if job else ()
    verdict = state.verdicts.get(subject) or Verdict()
    gate = LearningGate(
        samples, verdict.updates_baseline, verdict.accepts_slower_rate, verdict.unwell_monotonic_seconds
    )
    after = runs.update(before, reading, frame, gate, thresholds.of(reading.path, name))
    if before and verdict.alert is Alert.STALLED and _is_read_again(before, reading, state, frame):
        return replace(after, advanced_monotonic_seconds=before.advanced_monotonic_seconds)
    return after


def _trainers(writers: list[Job], run: Run | None, state: State) -> list[Job]:
    """The one that gives the run's step comes first. An evaluator's activity is not the one to learn."""
    if len(writers) < 2:
        return writers
    trainers = [job for job in writers if not kinds.only_evaluates(job.reading, state.runs)] or writers[:1]
    return sorted(trainers, key=lambda job: not _leads(job, run))


def _is_read_again(run: Run, reading: RunReading, state: State, frame: Frame) -> bool:
    """A console's lines have no times, and its epochs are counted anew, so its old end can pass for a new step."""
    is_early = run.resumed and frame.monotonic_seconds < state.unseen_until_monotonic_seconds
    return is_early and any(series.source in CONSOLES for series in known(reading.series) or ())


def _leads(job: Job, run: Run | None) -> bool:
    lead = run.progress.lead if run else None
    return lead is not None and lead.file in (*job.reading.files, *job.reading.other_files)


def _own_part(run: RunReading, job: JobReading) -> RunReading:
    files = (*job.files, *job.other_files)
    series = (
        run.series
        if isinstance(run.series, Missing)
        else tuple(series for series in run.series if series.file in files)
    )
    return replace(run, files=files, series=series)


def _note_exits(
    state: State, all_jobs: Mapping[str, Job], all_runs: dict[str, Run], frame: Frame, thresholds: Thresholds
) -> dict[str, Death]:
    """Also notes in `all_runs` how each ended."""
    all_deaths = dict(state.deaths)
    for ended in frame.exits:
        if (job := state.jobs.get(ended.job_key)) is None:
            continue
        # What the host has counted and its run has gained since a missed end may be any job's.
        if not ended.was_missed:
            noted = exits.note_gpus(job.exits, job.idle_seconds_by_gpu, frame)
            job = replace(job, exits=exits.note(noted, ended.child_exits, job.known_host, frame))
        its_runs = state.runs if ended.was_missed else all_runs
        case = replace(cases.of_job(job, its_runs, state.verdicts, frame, thresholds), exit=ended)
        has_died = False
        if finding := died.detect(case):
            subject = deaths.subject_of(job)
            all_deaths[subject] = deaths.note(all_deaths.pop(subject, None), case, _with_job_labels(finding, case))
            has_died = finding.is_certain and all_deaths[subject].finding is not None
        written = {path for job in all_jobs.values() for path in job.reading.open_runs}
        for path in {job.run, *job.reading.open_runs} & all_runs.keys() - written:
            all_runs[path] = replace(all_runs[path], ending=Ending(frame.wall_time, ended.wait_status == 0, has_died))
    return all_deaths


def _with_job_labels(finding: Finding, case: Case) -> Finding:
    if not case.job.is_visible:
        return finding
    reading = case.job.reading
    labels = dict(finding.labels)
    if case.shares_run or not finding.run:
        labels["pid"] = str(reading.pid)
    if reading.name:
        labels["name"] = reading.name
    labels.update(reading.owner.labels)
    process = next((rank for rank in reading.ranks if rank.pid == finding.pid), reading)
    leads = not reading.owner.group or any(part.rank == 0 for part in reading.parts)
    about = About(
        reading.key, process.key, process.started_wall_time, leads, reading.exec_receivers, reading.wrapper_key
    )
    return replace(finding, labels=tuple(labels.items()), pid=finding.pid or reading.pid, about=about)


def _diverged(case: Case, state: State) -> Finding | None:
    for path in jobs.run_keys(case.job.reading):
        key = jobs.own_key(case.job.reading, path) if case.shares_run else path
        run = state.runs.get(key)
        was_firing = f"{Alert.NOT_FINITE}/{key}" in state.incidents
        if (
            run
            and (case.job.is_visible or run.seen_advancing)
            and (finding := not_finite.detect(case, key, run, was_firing))
        ):
            return finding
    return None
