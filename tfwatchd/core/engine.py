"""One step of the rules: the same frames always give the same alerts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tfwatchd.core import advice, incidents, remember, resolutions, snapshot
from tfwatchd.core.alerts import (
    blind,
    checkpoint_overdue,
    dead_log,
    diverged,
    gpu_idle,
    gpu_time_lost,
    not_finite,
    progress,
    running_out,
    time_limit,
)
from tfwatchd.core.alerts.deaths import Death
from tfwatchd.core.alerts.gpu_fault import GpuHealth
from tfwatchd.core.alerts.labels import with_job_labels
from tfwatchd.core.frame import Frame
from tfwatchd.core.frame.missing import Missing
from tfwatchd.core.frame.stacks import Request
from tfwatchd.core.history import jobs
from tfwatchd.core.history.jobs import Job
from tfwatchd.core.incidents import Alert, Finding, Incident
from tfwatchd.core.judge import cases, kinds, ras, sampling, stack_requests, timers
from tfwatchd.core.judge.case import Case
from tfwatchd.core.snapshot import Snapshot
from tfwatchd.core.state import State
from tfwatchd.core.thresholds import Thresholds


class _Judged(NamedTuple):
    case: Case  # with its new verdict
    findings: list[Finding]
    request: Request | None


def step(state: State, frame: Frame, thresholds: Thresholds) -> tuple[State, Snapshot, list[Incident]]:
    """Returns the new state, its snapshot, and the incidents that ended or opened."""
    before = state
    state, fresh, ends = remember.add(before, frame, thresholds)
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
    transitions = [_with_resolution(incident, before, state) for incident in transitions]
    return state, replace(_snapshot(state, judged, requests, frame), ends=ends), transitions


def _with_resolution(incident: Incident, before: State, after: State) -> Incident:
    if incident.status == "firing":
        return incident
    latest = before.incidents.get(incident.finding.key, incident).current
    return replace(incident, resolution=resolutions.of(latest, before, after))


def _judge_all(state: State, frame: Frame, thresholds: Thresholds) -> list[_Judged]:
    all_judged = []
    troubled_pids: set[int] = set()
    all_jobs = [*state.jobs.values(), *jobs.out_of_sight(state.jobs.values(), state.runs, frame)]
    for case in cases.of_all(all_jobs, state.verdicts, frame, thresholds):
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
        found += [
            blinded,
            checkpoint_overdue.detect(case, bool(alert), fires(Alert.OVERDUE)),
            diverged.detect(case),
        ]
        found += running_out.detect(case, state.incidents)
    found.append(time_limit.detect(case, fires(Alert.TIME_LIMIT)))
    if case.trains or case.kind not in kinds.INTERACTIVE:  # a last step does not mend a loss
        found.append(not_finite.detect(case, state.incidents))
    found.append(gpu_idle.detect(case, bool(alert) or child_has_alert, fires(Alert.GPU_IDLE)))
    return _Judged(case, [with_job_labels(finding, case) for finding in filter(None, found)], request)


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
    held: list[Death | GpuHealth] = [*state.deaths.values(), *state.gpus.values()]
    yield from (trouble.finding for trouble in held if trouble.finding)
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
        ras_request=ras.next_to_ask(all_cases),
    )
