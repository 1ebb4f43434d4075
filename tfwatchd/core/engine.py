"""One step of the rules: the same frames always give the same alerts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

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
from tfwatchd.core.history.runs import Ending, Lesson, Run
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
    awaited: frozenset[str] = frozenset()  # jobs and runs from before a restart, which the sources have yet to find
    awaited_until_monotonic_seconds: float = 0
    errors: Mapping[Error, float] = field(default_factory=dict)


def step(state: State, frame: Frame, thresholds: Thresholds) -> tuple[State, Snapshot, list[Incident]]:
    """Returns the new state, its snapshot, and the incidents that ended or opened."""
    state = _following_gpus(_still_awaiting(state, frame), frame)
    all_jobs = _observe_jobs(state, frame, thresholds)
    all_runs = _update_runs(state, all_jobs, frame, thresholds)
    all_deaths = _note_exits(state, all_jobs, all_runs, frame, thresholds)
    fresh = {
        key for key, job in all_jobs.items() if key not in state.jobs or job.reading is not state.jobs[key].reading
    }
    all_jobs |= {key: jobs.measure(all_jobs[key], all_runs, frame, thresholds) for key in fresh}
    all_deaths = deaths.review(all_deaths, all_jobs.values(), all_runs, frame, thresholds)

    all_cases = cases.of_all(all_jobs, all_runs, state.verdicts, frame, thresholds)
    judged: list[tuple[Case, list[Finding]]] = []
    requests: list[Request] = []
    troubled_pids: set[int] = set()
    for case in all_cases:
        # A driver that waits for the job that it started has no trouble of its own.
        spoken_for = case.job is not None and not troubled_pids.isdisjoint(case.job.reading.pids)
        request, found = _judge(case, state, all_runs, case.subject in fresh, spoken_for)
        judged.append((case, [_signed(finding, case) for finding in found if finding]))
        if case.job and case.verdict.alert:
            troubled_pids.add(case.job.reading.pid)
        if case.job and request and not (request.is_routine and any(each.is_routine for each in requests)):
            all_jobs[case.subject] = replace(case.job, stacks=stack_requests.noted(case, case.job.stacks, request))
            requests.append(request)
    gpus = gpu_fault.judge(state.gpus, all_jobs.values(), frame, thresholds)
    sources_worked = blind.remember(state.sources_worked, frame)
    findings: list[Finding | None] = [finding for _, found in judged for finding in found]
    findings += [each.finding for each in all_deaths.values()]
    findings += [health.finding for health in gpus.values()]
    findings += blind.detect(sources_worked, frame, thresholds)
    errors = blind.hold(state.errors, frame, thresholds)
    findings += map(blind.of_error, errors)

    still_open, transitions = incidents.reconcile(state.incidents, filter(None, findings), frame)
    lost = gpu_time_lost.add(
        state.lost_gpu_seconds, [each for each in judged if each[0].subject in fresh], state.incidents
    )
    state = replace(
        state,
        runs=all_runs,
        jobs=all_jobs,
        verdicts={case.subject: case.verdict for case in all_cases},
        gpus=gpus,
        sources_worked=sources_worked,
        incidents=still_open,
        deaths=all_deaths,
        lost_gpu_seconds=lost,
        errors=errors,
    )
    seen = replace(
        snapshot.take(frame, all_runs, all_cases),
        incidents=tuple(still_open.values()),
        advice=tuple(advice.give(all_cases, frame)),
        lost=lost,
        at_ease={case.subject: sampling.seconds(case) for case, found in judged if case.verdict.alert or not found},
        requests=tuple(requests),
    )
    return state, seen, transitions


def _judge(
    case: Case, state: State, all_runs: Mapping[str, Run], is_fresh: bool, spoken_for: bool
) -> tuple[Request | None, list[Finding | None]]:
    """Gives the case its new verdict."""

    def fires(alert: Alert) -> bool:
        return f"{alert}/{case.subject}" in state.incidents

    is_unseen = case.job is not None and (isinstance(case.frame.jobs, Missing) or case.subject in state.awaited)
    is_judged = not is_unseen and (is_fresh or not sampling.may_skip(case))
    if is_judged:
        case.verdict = timers.advance(case)
    request = stack_requests.wanted(case) if is_judged else None
    blinded = dead_log.detect(case, fires(Alert.BLIND)) if case.trains else None
    if is_judged and (case.verdict.alert or timers.due_alert(case.verdict)):
        is_held = (
            spoken_for or bool(blinded and not case.verdict.idle_seconds) or stack_requests.is_awaited(case, request)
        )
        case.verdict = timers.decide(case, may_fire=not is_held)
    alert = case.verdict.alert
    found = [
        progress.describe(case, state.incidents.get(f"{alert}/{case.subject}"), is_judged) if alert else None,
        blinded,
    ]
    if case.trains:
        found += [checkpoint_overdue.detect(case, bool(alert), fires(Alert.OVERDUE)), *_diverged(case, all_runs, state)]
        found += running_out.detect(case, state.incidents)
    return request, [*found, gpu_idle.detect(case, bool(alert) or spoken_for, fires(Alert.GPU_IDLE))]


def _still_awaiting(state: State, frame: Frame) -> State:
    if not state.awaited:
        return state
    found = {run.key for run in frame.runs} | {ended.job_key for ended in frame.exits}
    # A job can be seen on its GPU before its log is linked.
    readings = [(each, state.jobs[each.key].reading) for each in known(frame.jobs) or () if each.key in state.jobs]
    found |= {now.key for now, was in readings if jobs.run_keys(now) or not jobs.run_keys(was)}
    found |= {jobs.own_key(now, path) for now, _ in readings for path in now.open_runs}
    awaited = state.awaited - found
    if frame.monotonic_seconds >= state.awaited_until_monotonic_seconds:
        awaited &= _kept_waiting(state, frame)
    return replace(state, awaited=awaited)


def _kept_waiting(state: State, frame: Frame) -> set[str]:
    """The jobs with an alert, and their runs. That we have not found one again does not mean that it is well."""
    resting = set(frame.unfound_jobs)
    for reading in known(frame.jobs) or ():
        if not any(known(gpu.utilization_ratio) for gpu in activity.gpus_of(reading, frame.gpus)):
            resting.add(reading.key)
    troubled = {incident.finding.about.job_key for incident in state.incidents.values()} & state.jobs.keys()
    kept = troubled if isinstance(frame.jobs, Missing) else troubled & resting
    return kept | {state.jobs[key].run for key in kept}


def _following_gpus(state: State, frame: Frame) -> State:
    seen = [(state.gpus.get(gpu.uuid, GpuHealth()).index, gpu) for gpu in known(frame.gpus) or () if gpu.answered]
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
    seen = {each.key: jobs.observe(state.jobs.get(each.key), each, frame, thresholds) for each in frame.jobs}
    return seen | {key: job for key, job in state.jobs.items() if key in state.awaited}


def _update_runs(state: State, all_jobs: Mapping[str, Job], frame: Frame, thresholds: Thresholds) -> dict[str, Run]:
    def update(before: Run | None, reading: RunReading, job: Job | None) -> Run:
        verdict = state.verdicts.get(job.reading.key if job else reading.key) or Verdict()
        lesson = Lesson(
            job.samples if job else (), verdict.teaches, verdict.may_adopt, verdict.unwell_monotonic_seconds
        )
        limits = thresholds.of(reading.path, job.reading.name if job else "")
        after = runs.update(before, reading, frame, lesson, limits)
        if before and verdict.alert is Alert.STALLED and _is_read_again(before, reading, state, frame):
            return replace(after, advanced_monotonic_seconds=before.advanced_monotonic_seconds)
        return after

    writers: dict[str, list[Job]] = {}
    for job in all_jobs.values():
        for key in jobs.run_keys(job.reading):
            writers.setdefault(key, []).append(job)
    updated, unmoved = {}, dict(state.runs)
    for reading in frame.runs:
        path, before, found = reading.key, state.runs.get(reading.key), writers.get(reading.key, [])
        # Where a trainer and its evaluator share a run, the trainer's activity is the one to learn.
        if found[1:]:
            found = [job for job in found if not kinds.only_evaluates(job.reading, state.runs)] or found[:1]
            found.sort(key=lambda job: not _leads(job, before))
        if found and reading.path and (unnamed := unmoved.pop(found[0].reading.key, None)):
            before = runs.move(unnamed, before, path)
        updated[path] = update(before, reading, found[0] if found else None)
        for job in found if found[1:] else ():  # else one trainer's steps would hide the other's hang
            key, own = jobs.own_key(job.reading, path), _own_part(reading, job.reading)
            updated[key] = update(state.runs.get(key) or (before if _leads(job, before) else None), own, job)
    # A job outlives the deletion of its log, and can still hang or crash.
    spoken_for = {job.run for job in state.jobs.values()} | {each.run for each in state.deaths.values() if each.finding}
    for path, gone in unmoved.items():
        if path in state.awaited or (path not in updated and path in state.jobs):
            updated[path] = replace(gone, readable=False)
        elif path not in updated and (path in writers or path in spoken_for):
            updated[path] = replace(gone, readable=False, deleted=True)
    return updated


def _is_read_again(run: Run, reading: RunReading, state: State, frame: Frame) -> bool:
    """A console's lines have no times, and its epochs are counted anew, so its old end can pass for a new step."""
    is_early = run.resumed and frame.monotonic_seconds < state.awaited_until_monotonic_seconds
    return is_early and any(series.source in CONSOLES for series in known(reading.series) or ())


def _leads(job: Job, run: Run | None) -> bool:
    lead = run.progress.lead if run else None
    return lead is not None and lead.file in (*job.reading.files, *job.reading.other_files)


def _own_part(run: RunReading, job: JobReading) -> RunReading:
    files = (*job.files, *job.other_files)
    series = run.series if isinstance(run.series, Missing) else tuple(each for each in run.series if each.file in files)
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
            job = replace(job, exits=exits.note(noted, ended.child_exits, job.host, frame))
        its_runs = state.runs if ended.was_missed else all_runs
        case = replace(cases.of_job(job, its_runs, state.verdicts, frame, thresholds), exit=ended)
        has_died = False
        if finding := died.detect(case):
            subject = deaths.subject_of(job)
            all_deaths[subject] = deaths.note(all_deaths.pop(subject, None), case, _signed(finding, case))
            has_died = finding.is_certain and all_deaths[subject].finding is not None
        written = {path for each in all_jobs.values() for path in each.reading.open_runs}
        for path in {job.run, *job.reading.open_runs} & all_runs.keys() - written:
            all_runs[path] = replace(all_runs[path], ending=Ending(frame.wall_time, ended.wait_status == 0, has_died))
    return all_deaths


def _signed(finding: Finding, case: Case) -> Finding:
    if case.job is None:
        return finding
    reading = case.job.reading
    pid = {"pid": str(reading.pid)} if case.shares_run or not finding.run else {}
    labels = {**dict(finding.labels), **pid, **({"name": reading.name} if reading.name else {}), **reading.owner.labels}
    process = next((rank for rank in reading.ranks if rank.pid == finding.pid), reading)
    leads = not reading.owner.group or any(part.rank == 0 for part in reading.ranks or (reading,))
    about = About(reading.key, process.key, process.started_wall_time, leads, reading.told, reading.wrapper_key)
    return replace(finding, labels=tuple(labels.items()), pid=finding.pid or reading.pid, about=about)


def _diverged(case: Case, all_runs: Mapping[str, Run], state: State) -> Iterator[Finding]:
    for path in jobs.run_keys(case.job.reading) if case.job else (case.run.path,):
        key = jobs.own_key(case.job.reading, path) if case.job and case.shares_run else path
        run, was_firing = all_runs.get(key), f"{Alert.NOT_FINITE}/{key}" in state.incidents
        if run and (case.job or run.seen_advancing) and (finding := not_finite.detect(case, key, run, was_firing)):
            yield finding
            return
