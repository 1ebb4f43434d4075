"""One step of the rules: the same frames always give the same alerts."""

from collections.abc import Mapping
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
    running_out,
    trouble,
)
from tfwatchd.core.alerts.deaths import Death
from tfwatchd.core.alerts.gpu_fault import GpuHealth
from tfwatchd.core.alerts.gpu_time_lost import Loss
from tfwatchd.core.alerts.trouble import Trouble
from tfwatchd.core.frame import Frame, JobReading
from tfwatchd.core.frame.missing import Missing, known
from tfwatchd.core.history import exits, jobs, runs
from tfwatchd.core.history.jobs import Job
from tfwatchd.core.history.runs import Ending, Run
from tfwatchd.core.incidents import Alert, Finding, Incident
from tfwatchd.core.judge import cases, sampling, stack_requests, waiting
from tfwatchd.core.judge.case import Case
from tfwatchd.core.snapshot import Snapshot
from tfwatchd.core.thresholds import Thresholds


@dataclass(frozen=True, slots=True)
class State:
    runs: Mapping[str, Run] = field(default_factory=dict)
    jobs: Mapping[str, Job] = field(default_factory=dict)
    troubles: Mapping[str, Trouble] = field(default_factory=dict)  # by job key, or run path
    gpus: Mapping[str, GpuHealth] = field(default_factory=dict)
    sources_worked: Mapping[str, float] = field(default_factory=dict)
    incidents: Mapping[str, Incident] = field(default_factory=dict)
    deaths: Mapping[str, Death] = field(default_factory=dict)
    lost_gpu_seconds: tuple[Loss, ...] = ()
    awaited: frozenset[str] = frozenset()  # jobs and runs from before a restart, which the sources have yet to find
    awaited_until_monotonic_seconds: float = 0


def step(state: State, frame: Frame, thresholds: Thresholds) -> tuple[State, Snapshot, list[Incident]]:
    """Returns the new state, its snapshot, and the incidents that ended or opened."""
    state = _still_awaiting(state, frame)
    all_jobs = _observe_jobs(state, frame, thresholds)
    all_runs = _update_runs(state, all_jobs, frame, thresholds)
    all_runs, all_deaths = _note_exits(state, all_jobs, all_runs, frame, thresholds)
    unread = {key for key, job in all_jobs.items() if key in state.jobs and job.reading is state.jobs[key].reading}
    all_jobs = {
        key: job if key in unread else jobs.measure(job, all_runs, frame, thresholds) for key, job in all_jobs.items()
    }
    all_deaths = deaths.review(all_deaths, all_jobs.values(), all_runs, frame, thresholds)

    firing, all_cases = frozenset(state.incidents), list(cases.of_all(all_jobs, all_runs, frame, thresholds))
    troubles: dict[str, Trouble] = {}
    judged: list[tuple[Case, list[Finding]]] = []
    troubled_pids: set[int] = set()
    for case in all_cases:
        spoken_for = case.job is not None and not troubled_pids.isdisjoint(case.job.reading.pids)
        troubles[case.subject], found = _judge(case, state, all_runs, firing, spoken_for)
        judged.append((case, found))
        if case.job and troubles[case.subject].finding:
            troubled_pids.add(case.job.reading.pid)
    gpus = gpu_fault.judge(state.gpus, all_jobs.values(), frame, thresholds)
    sources_worked = blind.remember(state.sources_worked, frame)
    findings: list[Finding | None] = [finding for _, found in judged for finding in found]
    findings += [each.finding for each in all_deaths.values()]
    findings += [health.finding for health in gpus.values()]
    findings += blind.detect(sources_worked, frame, thresholds)

    still_open, transitions = incidents.reconcile(state.incidents, filter(None, findings), frame)
    fresh = [(case, found) for case, found in judged if case.job and case.subject not in unread]
    lost = gpu_time_lost.add(state.lost_gpu_seconds, fresh, firing)
    stalled = {subject for subject, each in troubles.items() if each.finding and each.finding.alert is Alert.STALLED}
    all_jobs, requests = stack_requests.ask(all_cases, all_jobs, stalled)
    awaited, until = state.awaited, state.awaited_until_monotonic_seconds
    state = State(all_runs, all_jobs, troubles, gpus, sources_worked, still_open, all_deaths, lost, awaited, until)
    seen = snapshot.take(frame, all_runs, all_cases, troubles)
    advised = tuple(advice.give(all_cases, frame))
    at_ease = {case.subject: sampling.seconds(case) for case, found in judged if not found}
    at_ease |= {case.subject: sampling.while_stalled(case) for case in all_cases if case.subject in stalled}
    seen = replace(seen, incidents=tuple(still_open.values()), advice=advised, lost=lost)
    return state, replace(seen, at_ease=at_ease, requests=tuple(requests)), transitions


def _still_awaiting(state: State, frame: Frame) -> State:
    if not state.awaited:
        return state
    found = {run.key for run in frame.runs} | {ended.job_key for ended in frame.exits}
    # A job can be seen on its GPU before its log is linked.
    readings = [(each, state.jobs[each.key].reading) for each in known(frame.jobs) or () if each.key in state.jobs]
    found |= {now.key for now, was in readings if _logs(now) or not _logs(was)}
    in_time = frame.monotonic_seconds < state.awaited_until_monotonic_seconds
    return replace(state, awaited=state.awaited - found if in_time else frozenset())


def _logs(job: JobReading) -> tuple[str, ...]:
    """The keys of the runs that it writes."""
    return (job.key,) if job.has_steps else job.open_runs


def _observe_jobs(state: State, frame: Frame, thresholds: Thresholds) -> Mapping[str, Job]:
    if isinstance(frame.jobs, Missing):
        return state.jobs
    seen = {each.key: jobs.observe(state.jobs.get(each.key), each, frame, thresholds) for each in frame.jobs}
    return seen | {key: job for key, job in state.jobs.items() if key in state.awaited}


def _update_runs(state: State, all_jobs: Mapping[str, Job], frame: Frame, thresholds: Thresholds) -> dict[str, Run]:
    # Where a trainer and its evaluator share a run, the trainer's activity is the one to learn.
    in_order = sorted(all_jobs.values(), key=lambda job: not waiting.only_evaluates(job.reading, state.runs))
    writers = {path: job for job in in_order for path in _logs(job.reading)}
    updated, unmoved = {}, dict(state.runs)
    for reading in frame.runs:
        path, job, before = reading.key, writers.get(reading.key), state.runs.get(reading.key)
        if job and reading.path and (unnamed := unmoved.pop(job.reading.key, None)):
            before = runs.move(unnamed, before, path)
        in_trouble = state.troubles.get(job.reading.key if job else path, Trouble()).finding is not None
        samples = job.samples if job else ()
        updated[path] = runs.update(before, reading, frame, samples, in_trouble, thresholds.for_run(reading.path))
    # A job outlives the deletion of its log, and can still hang or crash.
    spoken_for = {job.run for job in state.jobs.values()} | {each.run for each in state.deaths.values() if each.finding}
    for path, gone in unmoved.items():
        if path in state.awaited or (path not in updated and path in state.jobs):
            updated[path] = replace(gone, readable=False)
        elif path not in updated and (path in writers or path in spoken_for):
            updated[path] = replace(gone, readable=False, deleted=True)
    return updated


def _note_exits(
    state: State, all_jobs: Mapping[str, Job], all_runs: Mapping[str, Run], frame: Frame, thresholds: Thresholds
) -> tuple[dict[str, Run], dict[str, Death]]:
    updated, all_deaths = dict(all_runs), dict(state.deaths)
    for ended in frame.exits:
        if (job := state.jobs.get(ended.job_key)) is None:
            continue
        job = replace(job, mishaps=exits.note(job.mishaps, ended.child_exits, job.host, frame))
        case, told = replace(cases.of_job(job, all_runs, frame, thresholds), exit=ended), False
        if finding := died.detect(case):
            subject = deaths.subject_of(job)
            all_deaths[subject] = deaths.note(all_deaths.pop(subject, None), case, _signed(finding, case))
            told = all_deaths[subject].finding is not None
        written = {path for each in all_jobs.values() for path in each.reading.open_runs}
        for path in {job.run, *job.reading.open_runs} & updated.keys() - written:
            updated[path] = replace(updated[path], ending=Ending(frame.wall_time, ended.wait_status == 0, told))
    return updated, all_deaths


def _judge(
    case: Case, state: State, all_runs: Mapping[str, Run], firing: frozenset[str], spoken_for: bool
) -> tuple[Trouble, list[Finding]]:
    def fires(alert: Alert) -> bool:
        return f"{alert}/{case.subject}" in firing

    judged, findings = Trouble(), []
    if case.trains:
        before = state.troubles.get(case.subject, Trouble())
        unseen = case.job is not None and (isinstance(case.frame.jobs, Missing) or case.subject in state.awaited)
        blinded = dead_log.detect(case, fires(Alert.BLIND))
        # A driver that waits for the job that it started has no trouble of its own.
        stays = unseen or (spoken_for and before.finding is None)
        judged = before if stays else trouble.judge(case, before, log_is_dead=bool(blinded))
        findings += [
            judged.finding,
            blinded,
            checkpoint_overdue.detect(case, bool(judged.finding), fires(Alert.OVERDUE)),
        ]
        findings += [_diverged(case, all_runs, firing), *running_out.detect(case, firing)]
    findings.append(gpu_idle.detect(case, bool(judged.finding) or spoken_for, fires(Alert.GPU_IDLE)))
    return judged, [_signed(finding, case) for finding in findings if finding]


def _signed(finding: Finding, case: Case) -> Finding:
    if case.job is None:
        return finding
    pid = () if finding.run else (("pid", str(case.job.reading.pid)),)
    name = (("name", case.job.reading.name),) if case.job.reading.name else ()
    labels = (*finding.labels, *pid, *name, *case.job.reading.owner.labels.items())
    return replace(finding, labels=labels, pid=finding.pid or case.job.reading.pid)


def _diverged(case: Case, all_runs: Mapping[str, Run], firing: frozenset[str]) -> Finding | None:
    for path in _logs(case.job.reading) if case.job else (case.run.path,):
        run, was_firing = all_runs.get(path), f"{Alert.NOT_FINITE}/{path}" in firing
        if run and (case.job or run.seen_advancing):  # noqa: SIM102
            if finding := not_finite.detect(replace(case, subject=path, run=run), was_firing):
                return finding
    return None
